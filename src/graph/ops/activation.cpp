#include "graph/ops/activation.hpp"

#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

void ReluClip::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate(graph.input(0), graph.through_relu(*this, dy));
}

void Activation::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate_vjp({*this}, {dy, graph.input(0)});
}

}  // namespace tilewise
