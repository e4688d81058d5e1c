#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "graph/ops/weights.hpp"
#include "graph/param_provenance.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// The model may be valid, but our executor cannot run it. The message gives no advice.
using Unsupported = ErrorOf<ErrorKind::input, struct UnsupportedTag>;

/// A tensor that is known before any pixel is read.
struct Constant {
  /// One element of the small tensors that shapes are computed with.
  struct Number {
    double value = 0;
    bool depends_on_size = false;  ///< It derives from the input's size, so it was not baked in.
  };

  std::vector<Index> shape;
  Weights floats;               ///< Unset for computed shapes, and for small integer tensors.
  std::vector<Number> numbers;  ///< Used when `floats` is unset.
  bool integral = false;
  int stored_type = 0;  ///< ONNX's code for the type of a file's integers. 0 means int64.
  std::optional<ParamRef> param_ref;  ///< Its source parameter. Set only for training.

  static Constant of_floats(std::vector<Index> shape, std::vector<float> values) {
    return {std::move(shape), std::move(values)};
  }

  Index size() const { return floats ? floats.size() : std::ssize(numbers); }
  Number operator[](Index i) const { return floats ? Number{(*floats)[i]} : numbers[i]; }
};

/// A network as its author saved it, in ONNX's terms: before constant folding, with its names, and
/// for no particular input size. Large tensors stay in the file until they are used.
struct ModelFile {
  struct Attribute {
    std::vector<double> numbers;
    std::string text;
    std::optional<Constant> tensor;
    int type = 0;  ///< ONNX's code for the attribute's type. Only writing needs it.
  };
  struct Node {
    std::string type;
    std::vector<std::string> inputs;  ///< An empty name leaves an optional input out.
    std::vector<std::string> outputs;
    std::map<std::string, Attribute, std::less<>> attributes;
    std::string name;
    std::string modules;  ///< The classes of the PyTorch modules that it came from, if stated.
  };
  struct Input {
    std::string name;
    std::vector<Index> shape;  ///< Batch, channels, then space. A dynamic dimension is 0.
    int type = 1;              ///< ONNX's code for the element type.
    /// A letter for each dimension, if the model's metadata gives them: c, b for a length of 1, or
    /// any other for the next spatial axis.
    std::string axes;
  };

  std::string name;  ///< What messages call the model.
  int opset = 0;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::vector<Node> nodes;  ///< In topological order.
  std::map<std::string, Constant> parameters;
  std::vector<std::string> local_functions;  ///< Serialised, to be written again.
  std::map<std::string, std::string> metadata;
  std::filesystem::path path;
  std::vector<std::filesystem::path> weight_files;  ///< The files of its external data.
  std::string fingerprint;                          ///< `fingerprint_of` the file when it was read.
  /// If not empty, why only ONNX Runtime can run it. The parameters are then left in the file.
  std::string unsupported;
  bool is_part = false;  ///< Its inputs are values within the file's graph.

  /// Returns the batch size of the export, or 1 if it is dynamic.
  Index batch() const {
    const Input& first = inputs.front();
    return first.shape.empty() || !(first.axes + 'b').starts_with('b')
               ? 1
               : std::max<Index>(first.shape[0], 1);
  }
  /// Whether all dimensions of the first input but the batch are static.
  bool has_fixed_size() const {
    const Input& first = inputs.front();
    const int batch = (first.axes + 'b').starts_with('b') ? 1 : 0;
    return !first.shape.empty() &&
           std::count(first.shape.begin() + batch, first.shape.end(), 0) == 0;
  }
  /// Returns the nodes that these values depend on, in topological order.
  std::vector<const Node*> upstream_nodes(std::span<const std::string> values) const;
  /// Returns the node that computes a value, skipping any that only rearrange it. It may be null.
  const Node* producer_of(std::string value) const;
  /// Whether a value is the result of an ArgMax, and so must not be averaged.
  bool holds_labels(std::string value) const;

  Index parameter_bytes() const;
  Index largest_parameter_bytes() const;
  /// Returns the size of the parameters that are not in memory yet.
  Index unloaded_bytes() const;
  /// Loads all parameters, so that the file is needed no more.
  void load_parameters() const;
  /// Fails unless the file is still the one that was read. ONNX Runtime reads it again.
  void check_unchanged() const;
};

/// TensorFlow's "same" padding depends on the size, and an export of a fixed size bakes it in. If
/// the file shows that the original model used such padding, this gives the layers `auto_pad`
/// instead.
void restore_same_padding(ModelFile& model);

}  // namespace tilewise
