#include "graph/ops/pool.hpp"

#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

TensorShape GlobalPool::shape(std::span<const TensorShape> inputs) const {
  TensorShape out = inputs[0];
  if (kind == Kind::moments || kind == Kind::sum_of_products) out.channels *= 2;
  for (const int a : kAxes) out.stride[a] *= static_cast<double>(std::exchange(out.extent[a], 1));
  return out;
}

void GlobalPool::backward(BackwardBuilder& graph, int dy) const {
  const int x = graph.input(0);
  if (graph[x].global) return graph.accumulate(x, dy);
  if (kind == Kind::maximum) {
    const int argmax = graph.argmax_node_of(x);
    return graph.accumulate_vjp({*graph[argmax].as<GlobalArgMax>()}, {dy, argmax});
  }
  const bool is_mean = kind == Kind::mean;
  if (graph.is_masked(x)) {
    const auto weigh = is_mean ? Binary::Kind::multiply : Binary::Kind::where;
    return graph.accumulate(x, graph.binary(weigh, graph.mask_weights(x), dy));
  }
  if (is_mean) dy = graph.scaled(dy, 1 / static_cast<float>(volume(graph[x].extent)));
  Resample broadcast;
  for (AxisMap& map : broadcast.axes) map.rule = ResizeMap{.slope = 0};
  graph.accumulate(x, graph.add(broadcast, {dy}, x));
}

}  // namespace tilewise
