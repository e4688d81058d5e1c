#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

const Operator* find_in(std::span<const Operator> family, std::string_view type) {
  const auto found = std::ranges::find(family, type, &Operator::type);
  return found != family.end() ? &*found : nullptr;
}

}  // namespace

const Operator* find_operator(std::string_view type) {
  for (const auto family : {window_operators(), resize_operators(), pointwise_operators(),
                            statistic_operators(), layout_operators()}) {
    if (const Operator* found = find_in(family, type)) return found;
  }
  return nullptr;
}

const Operator* find_folding(std::string_view type) { return find_in(constant_operators(), type); }

}  // namespace tilewise
