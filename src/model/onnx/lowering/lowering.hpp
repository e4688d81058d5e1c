#pragma once

#include <span>
#include <stdexcept>
#include <variant>

#include "base/error.hpp"
#include "base/random.hpp"
#include "model/lower.hpp"
#include "model/onnx/lowering/layout.hpp"

namespace tilewise {

/// The input's size does not suit the model along this axis. A larger one might.
struct SizeMismatch : std::runtime_error {
  SizeMismatch(int along, const std::string& message) : std::runtime_error(message), axis(along) {}
  int axis;
};

/// The custom operator that stands for PyTorch's `detach` in a traced module.
inline constexpr std::string_view kDetach = "tilewise.Detach";

/// Lowers a model to a Graph, node by node. Each operator's rule receives this object, with its own
/// node as the current one.
class Lowering {
 public:
  struct Input {
    std::string name;
    Extent extent;
    int channels;
    std::string axes;  ///< The order of the model's dimensions, such as "bcyx".
  };
  struct Result {
    Graph graph;
    std::map<std::string, Tensor> tensors;  ///< Keyed by the model's names.
  };
  /// Dequantised weights, as whole numbers times one scale, or one for each output channel.
  struct IntegerForm {
    Weights integers;
    std::vector<double> scales;
    bool fits_int8;
  };

  /// `exported` is the result for the input size that the model was exported with, if it has one.
  Lowering(const ModelFile& model, int rank, std::span<const Input> inputs, const Result* exported,
           const TrainingMode* training_mode);
  /// Lowers the nodes that these outputs need.
  Result run(std::span<const std::string> outputs) &&;

  /// Lowers as many of those nodes as it can, and returns the values that are images in NCHW or
  /// NCDHW order, of the inputs' element type.
  std::set<std::string> find_images(std::span<const std::string> outputs) &&;

  int opset() const { return model_.opset; }
  int rank() const { return graph_.rank; }
  /// Gives a node that was just resized the stride and offset of the first node of its size, if
  /// any.
  void inherit_geometry_by_size(int node);

  /// Returns the outermost spatial axis: kY in 2-D, and kZ in 3-D.
  int first_axis() const { return graph_.sweep_axis(); }
  const Graph& graph() const { return graph_; }
  const Graph* exported() const { return exported_ != nullptr ? &exported_->graph : nullptr; }
  /// Whether the input has the size of the export, or the export had none.
  bool is_as_exported() const;
  bool has_fixed_size() const { return model_.has_fixed_size(); }
  /// Returns `TrainingMode::batch`, or 1 outside training.
  Index traced_batch() const { return training_mode_ != nullptr ? training_mode_->batch : 1; }
  Index exported_batch() const { return std::max(model_.batch(), traced_batch()); }
  const Graph::Node& operator[](int node) const { return graph_.nodes[node]; }

  // The functions below concern the current node.

  const std::string& type() const { return node_->type; }
  const std::string& input_name(size_t i) const { return node_->inputs[i]; }
  /// Returns the node's random key if it is in training mode.
  std::optional<RandomKey> training_key() const;
  Index first_sample() const {
    return training_mode_ != nullptr ? training_mode_->first_sample : 0;
  }
  size_t input_count() const { return node_->inputs.size(); }
  bool has_input(size_t i) const { return i < input_count() && !node_->inputs[i].empty(); }
  bool is_constant(size_t i) const { return std::holds_alternative<Constant>(value(i)); }
  size_t output_count() const { return node_->outputs.size(); }
  /// Returns an input that depends on the pixels. Refuses a constant.
  const Tensor& tensor(size_t i) const;
  /// Returns an input's node. Refuses a tensor that is not in NCHW or NCDHW order.
  int image(size_t i);
  const Constant& constant(size_t i) const;
  /// Returns the floats that constant-folding this node gives, to be computed at their first use,
  /// or nothing if they should be computed now.
  std::optional<Weights> deferred(Index size) const;
  /// Whether part of a constant input derives from the image's size.
  bool depends_on_size(size_t i) const;
  /// These return null unless the model was exported at another size than the input's.
  const Tensor* input_as_exported(size_t i) const { return as_exported(node_->inputs[i]); }
  const Tensor* output_as_exported() const { return as_exported(node_->outputs.front()); }

  const ModelFile::Attribute* attribute(std::string_view name) const;
  double number(std::string_view name, double fallback, size_t input = SIZE_MAX) const;
  Index integer(std::string_view name, Index fallback) const;
  std::string string_attribute(std::string_view name, std::string_view fallback) const {
    return attribute(name) != nullptr ? attribute(name)->text : std::string(fallback);
  }
  /// An attribute, or the constant input that later opsets have in its place. Empty if neither.
  std::vector<double> numbers(std::string_view name, size_t input = SIZE_MAX) const;
  std::vector<Index> integers(std::string_view name, size_t input = SIZE_MAX) const;
  /// An axis attribute, counted from the start. Refuses one that is out of range.
  Index axis(Index fallback, int dimensions) const;

  /// As `Graph::add`, but checks that the inputs agree in size, and that the output is possible.
  int add(Op op, const std::vector<int>& inputs);

  std::array<double, 3>& stride(int node) { return graph_.nodes[node].stride; }
  ParamProvenance& provenance(int node) { return graph_.nodes[node].param_provenance; }
  void detach(int node) { graph_.nodes[node].detached = true; }

  /// Gives one of the node's outputs its value.
  void set_output(Tensor tensor, size_t output = 0) { bind(std::move(tensor), output); }
  void set_output(Constant constant) { bind(std::move(constant), 0); }
  void set_integer_form(IntegerForm form) {
    integer_forms_.insert_or_assign(node_->outputs.front(), std::move(form));
  }
  /// Returns null unless a constant input has one.
  const IntegerForm* integer_form(size_t i) const {
    const auto found = integer_forms_.find(node_->inputs[i]);
    return found != integer_forms_.end() ? &found->second : nullptr;
  }
  void set_image_output(int node) { set_output(Tensor::of(graph_, node)); }

  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void mismatch(int axis, const std::string& problem) const;

 private:
  using Value = std::variant<Tensor, Constant>;

  void lower_node(std::span<const std::string> wanted);
  /// Constant-folds the node with ONNX Runtime.
  void fold_on_runtime();
  /// Adds to `Graph::untraced` the node's parameters that no new ParamProvenance records.
  void find_untraced(size_t first_added);
  void bind(Value value, size_t output) {
    values_.insert_or_assign(node_->outputs[output], std::move(value));
  }
  const Tensor* as_exported(const std::string& name) const;
  const Value& value(size_t i) const;

  const ModelFile& model_;
  const Result* exported_;
  const TrainingMode* training_mode_;
  Graph graph_;
  std::map<std::string, Value> values_;
  std::map<std::string, IntegerForm> integer_forms_;
  const ModelFile::Node* node_ = nullptr;
  bool may_defer_ = true;
};

}  // namespace tilewise
