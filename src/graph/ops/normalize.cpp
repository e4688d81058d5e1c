#include "graph/ops/normalize.hpp"

#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

void Normalize::backward(BackwardBuilder& graph, int dy) const {
  const Graph::Node& node = graph.node();
  const int x = graph.input(0);
  dy = graph.through_relu(relu_clip, dy);
  const bool is_traced = !node.param_provenance.stages.empty();
  if (node.inputs.size() == 1) {
    graph.accumulate_vjp({*this}, {dy, x});
    if (!is_traced) return;
    const auto identity = ChannelAffine::times(node.channels, 1);
    const int standard =
        graph.add(Normalize{group, epsilon, identity.scale, identity.shift}, {x}, x);
    return graph.add_layer_sums(graph.sum_of_products({dy, standard}));
  }
  const int moments = graph.input(1);
  const bool across_batch = graph[moments].as<GlobalPool>()->across_batch;
  const int sums = graph.sum_of_products({dy, x, moments}, across_batch);
  if (is_traced) graph.add_layer_sums(sums);
  std::vector<int> inputs = {dy, x, moments, sums};
  if (graph.is_masked(x) && graph.requires_grad(x)) inputs.push_back(graph.mask_weights(x));
  const Index count = volume(node.extent) * (across_batch ? graph.options().batch : 1);
  graph.accumulate_vjp({*this, 1 / static_cast<float>(count)}, std::move(inputs));
}

}  // namespace tilewise
