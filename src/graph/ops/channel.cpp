#include "graph/ops/channel.hpp"

#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

void ChannelPool::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate_vjp({*this}, {dy, graph.input(0)});
}

void Softmax::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate_vjp({*this}, {dy, graph.output()});
}

}  // namespace tilewise
