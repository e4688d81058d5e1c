#pragma once

#include "graph/autodiff/gradient.hpp"

namespace tilewise {

/// Appends a graph's backward nodes. It calls the operators' gradient rules from the last node to
/// the first, so all consumers of a node have added to its gradient before its own rule runs.
/// Nodes are named by their indices.
class BackwardBuilder {
 public:
  BackwardBuilder(Graph graph, const GradientOptions& options);
  Gradient run(int seed) &&;

  const GradientOptions& options() const { return options_; }
  const Graph::Node& operator[](int node) const { return graph_.nodes[node]; }
  /// The node whose rule is running, its index, and its inputs.
  const Graph::Node& node() const { return node_; }
  int output() const { return current_; }
  int input(size_t i) const { return node_.inputs[i]; }

  /// Whether a node's gradient leads to a parameter, or to the graph's input if that is asked for.
  bool requires_grad(int node) const { return requires_grad_[node]; }
  bool has_gradient(int node) const { return gradients_[node] != kNone; }
  /// Removes a node's gradient so far and returns it, for a rule that adds it as a residual.
  int take_gradient(int node);
  /// Adds to a node's gradient, summing over what the node was broadcast across.
  void accumulate(int node, int part);
  template <class Make>
  void accumulate_if_required(int node, Make make) {
    if (requires_grad(node)) accumulate(node, make());
  }
  /// Adds a Vjp to the gradient of the first input, if that requires one.
  void accumulate_vjp(Vjp op, std::vector<int> inputs);

  /// Adds a node with the extent, stride and offset of `over`, and by default its channels.
  int add(Op op, std::vector<int> inputs, int over, int channels);
  int add(Op op, std::vector<int> inputs, int over);
  /// As `add`, but the result is global only if its first input is global too.
  int add_over_input(Op op, std::vector<int> inputs, int over);
  int binary(Binary::Kind kind, int left, int right);
  int scaled(int node, float factor);
  /// Adds a pool of `GlobalPool::Kind::sum_of_products`.
  int sum_of_products(std::vector<int> inputs, bool across_batch = false);

  /// Returns the gradient before a ReLU that is applied last in the current node.
  int through_relu(const ReluClip& relu_clip, int dy);
  /// Applies the derivative of a ReLU that ends the input's node, from the current node's output,
  /// so that the input's rule skips it. Returns `dy` if there is no such ReLU, or another consumer.
  int through_relu_of_input(int dy);

  bool is_masked(int node) const { return options_.masked && !(*this)[node].global; }
  /// Returns an input that holds each pixel's weight in a mean over the mask.
  int mask_weights(int node);
  /// Returns the node that `add_argmax_nodes` added for a global maximum of this one.
  int argmax_node_of(int node) const;
  /// Whether the current node's only use is a norm that subtracts each channel's mean. The gradient
  /// of its bias is then exactly 0, which a sum would only come near.
  bool is_only_centred() const;

  /// Marks a node to be read after the run, and returns it.
  int result(int node) { return graph_.results.emplace_back(node); }
  void add_layer(LayerGradient layer) { layers_.push_back(std::move(layer)); }
  /// Records the node that holds the gradients of the current node's shift and scale.
  void add_layer_sums(int sums);

 private:
  static constexpr int kNone = -1;

  Graph graph_;
  GradientOptions options_;
  // These have an entry for each node of the forward graph.
  std::vector<int> uses_;
  std::vector<int> gradients_;
  std::vector<bool> requires_grad_;
  std::vector<bool> is_past_relu_;
  std::map<int, int> mask_weights_;

  std::vector<LayerGradient> layers_;
  int current_ = 0;
  Graph::Node node_;  // A copy, as adding nodes moves them.
};

}  // namespace tilewise
