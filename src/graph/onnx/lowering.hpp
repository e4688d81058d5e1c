#pragma once

#include <span>
#include <stdexcept>
#include <variant>

#include "core/fail.hpp"
#include "graph/graph.hpp"
#include "graph/model.hpp"

namespace tilewise {

/// The input's size does not suit the model along this axis. A larger one might.
struct SizeMismatch : std::runtime_error {
  SizeMismatch(int along, const std::string& message) : std::runtime_error(message), axis(along) {}
  int axis;
};

/// Turns a model into a graph, node by node. An operator's rule gets this, with its node current.
class Lowering {
 public:
  struct Input {
    std::string name;
    Extent extent;
    int channels;
  };
  /// A value of the model that depends on the pixels.
  struct Tensor {
    int node = 0;
    int dimensions = 0;  ///< As ONNX counts them. 2 once the spatial axes are gone.
  };

  /// `exported` is the graph at the size of the export, if the model states one.
  Lowering(const ModelFile& model, int rank, std::span<const Input> inputs, const Graph* exported);
  Graph run() &&;

  int opset() const { return model_.opset; }
  int rank() const { return graph_.rank; }
  int first_axis() const { return graph_.sweep_axis(); }
  const Graph& graph() const { return graph_; }
  const Graph* exported() const { return exported_; }
  Index exported_batch() const;
  const Graph::Node& operator[](Tensor tensor) const { return graph_.nodes[tensor.node]; }

  // The current node.

  const std::string& type() const { return node_->type; }
  size_t input_count() const { return node_->inputs.size(); }
  bool has_input(size_t i) const { return i < input_count() && !node_->inputs[i].empty(); }
  bool is_constant(size_t i) const;
  /// Refuses a constant.
  Tensor tensor(size_t i) const;
  /// Refuses a tensor without its spatial axes, too.
  Tensor image(size_t i) const;
  const Constant& constant(size_t i) const;

  const ModelFile::Attribute* attribute(std::string_view name) const;
  double number(std::string_view name, double fallback) const;
  Index integer(std::string_view name, Index fallback) const;
  std::string word(std::string_view name, std::string_view fallback) const;
  /// An attribute, or the constant input that later opsets have in its place. Empty if neither.
  std::vector<double> numbers(std::string_view name, size_t input = SIZE_MAX) const;
  std::vector<Index> integers(std::string_view name, size_t input = SIZE_MAX) const;
  /// An axis attribute, counted from the start.
  Index axis(Index fallback, int dimensions) const;

  /// Adds a node, which the size and channels of its first input that is not global describe
  /// unless they are given.
  Tensor add(Op op, const std::vector<Tensor>& inputs, std::optional<int> channels = {});
  Tensor add(Op op, Tensor input, int channels, const Extent& extent,
             const std::array<double, 3>& stride);

  /// Gives the node's output its value.
  void yield(Tensor tensor) { bind(tensor); }
  void yield(Constant constant) { bind(std::move(constant)); }

  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void mismatch(int axis, const std::string& problem) const;

 private:
  using Value = std::variant<Tensor, Constant>;

  void bind(Value value);
  const Value& value(size_t i) const;

  const ModelFile& model_;
  const Graph* exported_;
  Graph graph_;
  std::map<std::string, Value> values_;
  const ModelFile::Node* node_ = nullptr;
};

}  // namespace tilewise
