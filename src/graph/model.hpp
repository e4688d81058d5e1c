#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/weights.hpp"
#include "graph/lineage.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// The model may be sound, but our executor cannot run it. The message gives no advice.
struct Unsupported : Error {
  explicit Unsupported(const std::string& message) : Error(Kind::input, message) {}
};

/// A tensor that is known before any pixel is read.
struct Constant {
  /// One element of the small tensors that shapes are computed with.
  struct Number {
    double value = 0;
    bool measured = false;  ///< It derives from the input's size, so it was not baked in.
  };

  std::vector<Index> shape;
  Weights floats;  ///< None for computed shapes, and for all but long lists of integers.
  std::vector<Number> numbers;  ///< Used otherwise.
  bool integral = false;
  int stored_type = 0;           ///< ONNX's number for the type of a file's integers. 0: int64.
  std::optional<Origin> origin;  ///< Set only while parameters are traced.

  static Constant of_floats(std::vector<Index> shape, std::vector<float> values);

  Index size() const { return floats ? floats.size() : std::ssize(numbers); }
  Number operator[](Index i) const { return floats ? Number{(*floats)[i]} : numbers[i]; }
};

/// A network as its author saved it, in ONNX's terms: unfolded, with its names, and of no size.
/// Large tensors stay in the file until they are used.
struct ModelFile {
  struct Attribute {
    std::vector<double> numbers;
    std::string text;
    std::optional<Constant> tensor;
    int type = 0;  ///< ONNX's number for it. Only writing needs it.
  };
  struct Node {
    std::string type;
    std::vector<std::string> inputs;  ///< An empty name leaves an optional input out.
    std::vector<std::string> outputs;
    std::map<std::string, Attribute, std::less<>> attributes;
    std::string name;
    std::string modules;  ///< The classes of those that it came from, if the exporter says.
  };
  struct Input {
    std::string name;
    std::vector<Index> shape;  ///< Batch, channels, then space. 0 where any size will do.
    int type = 1;              ///< ONNX's number for it.
    /// A letter for each side, if a description gives them: c, b for a length of 1, or any other
    /// for the next spatial axis.
    std::string axes;
  };

  std::string name;  ///< For messages.
  int opset = 0;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::vector<Node> nodes;  ///< Each after those that it reads.
  std::map<std::string, Constant> parameters;
  std::vector<std::string> own_functions;  ///< Serialised, to be written again.
  std::map<std::string, std::string> metadata;
  std::filesystem::path path;
  std::vector<std::filesystem::path> weight_files;  ///< Those of its external data.
  std::string stamp;                                ///< That of the file, when it was read.
  /// If not empty, why only ONNX Runtime can run it. The parameters are then left in the file.
  std::string unsupported;

  /// That of the export, or 1.
  Index batch() const {
    const Input& first = inputs.front();
    return first.shape.empty() || !(first.axes + 'b').starts_with('b')
               ? 1
               : std::max<Index>(first.shape[0], 1);
  }
  /// Whether the first input has all of its sides but the batch.
  bool has_fixed_size() const {
    const Input& first = inputs.front();
    const int batch = (first.axes + 'b').starts_with('b') ? 1 : 0;
    return !first.shape.empty() &&
           std::count(first.shape.begin() + batch, first.shape.end(), 0) == 0;
  }
  /// Those that make these values, in order.
  std::vector<const Node*> nodes_behind(std::span<const std::string> values) const;
  /// The node that computes a value's numbers, before any that only rearrange them. It may be null.
  const Node* maker_of(std::string value) const;
  /// Whether a value is an ArgMax's result, whose mean would mean nothing.
  bool holds_labels(std::string value) const;

  Index parameter_bytes() const;
  Index largest_parameter_bytes() const;
  /// Of the parameters that are not in memory yet.
  Index unloaded_bytes() const;
  /// Brings them all into memory, so that the file is needed no more.
  void load_parameters() const;
};

}  // namespace tilewise
