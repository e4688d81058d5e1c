// A constant that comes from weights is a weight too, and must take no memory until it is used.

#include "model/onnx/lowering/operators.hpp"

namespace tilewise {

std::optional<Weights> Lowering::deferred(Index size) const {
  constexpr Index kMostFoldedAtOnce = 4096;
  Index largest = size;
  for (size_t i = 0; i < input_count(); ++i)
    largest = std::max(largest, has_input(i) ? constant(i).size() : 0);
  if (!may_defer_ || largest <= kMostFoldedAtOnce) return std::nullopt;

  ModelFile alone = {
      .name = model_.name, .opset = model_.opset, .inputs = model_.inputs, .nodes = {*node_}};
  for (size_t i = 0; i < input_count(); ++i) {
    if (has_input(i)) alone.parameters[node_->inputs[i]] = constant(i);
  }
  return Weights::computed(size, [alone = std::move(alone), rank = rank()] {
    Lowering on(alone, rank, {}, nullptr, nullptr);
    on.node_ = &alone.nodes.front();
    on.may_defer_ = false;
    find_folding(on.type())->lower(on);
    const Weights& result = std::get<Constant>(on.values_.at(on.node_->outputs.front())).floats;
    return std::move(const_cast<std::vector<float>&>(*result));  // Nothing else shares them.
  });
}

}  // namespace tilewise
