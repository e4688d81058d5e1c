#include "graph/onnx/operators.hpp"

namespace tilewise {

const Operator* find_operator(std::string_view type) {
  for (const auto family :
       {window_operators(), resize_operators(), pointwise_operators(), shape_operators()}) {
    const auto found = std::ranges::find(family, type, &Operator::type);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

}  // namespace tilewise
