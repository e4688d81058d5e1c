#include "model/onnx/batch_axis/size.hpp"

#include <algorithm>
#include <numeric>

namespace tilewise::batch_axis {

bool Size::operator==(const Size& other) const {
  return batch != Batch::other && batch == other.batch && factor == other.factor &&
         symbols == other.symbols;
}

Size operator*(const Size& a, const Size& b) {
  constexpr size_t kMostSymbols = 64;
  if (a.has_batch() && b.has_batch()) return Size::opaque();
  Size result = {.batch = std::max(a.batch, b.batch)};
  require(!__builtin_mul_overflow(a.factor, b.factor, &result.factor));
  require(a.symbols.size() + b.symbols.size() <= kMostSymbols);
  std::ranges::merge(a.symbols, b.symbols, std::back_inserter(result.symbols));
  return result;
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size{1}, std::multiplies());
}

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  if (a.batch == Size::Batch::other || b.batch > a.batch || b.factor <= 0 ||
      a.factor % b.factor != 0 || !std::ranges::includes(a.symbols, b.symbols))
    return std::nullopt;
  Size result = {a.factor / b.factor, b.has_batch() ? Size::Batch::none : a.batch};
  std::ranges::set_difference(a.symbols, b.symbols, std::back_inserter(result.symbols));
  return result;
}

}  // namespace tilewise::batch_axis
