#include "graph/ops/elementwise.hpp"

#include "base/error.hpp"
#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

TensorShape Binary::shape(std::span<const TensorShape> inputs) {
  return std::ranges::max(inputs, {}, &TensorShape::channels);
}

void Binary::backward(BackwardBuilder& graph, int dy) const {
  using enum Kind;
  const int a = graph.input(0);
  const int b = graph.input(1);
  int da = dy;
  int db = dy;
  switch (kind) {
    case add: break;
    case subtract: db = graph.scaled(dy, -1); break;
    case multiply:
      da = graph.binary(multiply, dy, b);
      db = graph.binary(multiply, dy, a);
      break;
    case divide:
      da = graph.binary(divide, dy, b);
      db = graph.scaled(graph.binary(multiply, da, graph.output()), -1);
      break;
    case maximum:
    case minimum: {
      const int margin =
          kind == maximum ? graph.binary(subtract, b, a) : graph.binary(subtract, a, b);
      const int b_wins = graph.add(Activation{Activation::Kind::greater, 0}, {margin}, margin);
      db = graph.binary(where, b_wins, dy);
      da = graph.binary(subtract, dy, db);
      break;
    }
    case where: db = graph.binary(where, a, dy);
  }
  if (kind != where) graph.accumulate_if_required(a, [&] { return da; });
  graph.accumulate_if_required(b, [&] { return db; });
}

void ChannelAffine::backward(BackwardBuilder& graph, int dy) const {
  ensure(relu_clip == ReluClip{} && graph.node().inputs.size() == 1,
         "a graph is fused for its gradient");
  int x = graph.input(0);
  if (negative_scale.empty()) {
    const ChannelAffine linear = {scale, std::vector(scale.size(), 0.0F)};
    graph.accumulate_if_required(x, [&] { return graph.add(linear, {dy}, x); });
  } else {
    graph.accumulate_vjp({*this}, {dy, x});
    x = graph.add(ReluClip{.high = 0}, {x}, x);
  }
  if (!graph.node().param_provenance.parameters().empty())
    graph.add_layer_sums(graph.sum_of_products({dy, x}));
}

void Dropout::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate(graph.input(0), graph.add(*this, {dy}, dy));
}

}  // namespace tilewise
