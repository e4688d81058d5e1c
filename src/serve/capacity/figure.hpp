#pragma once

#include <algorithm>
#include <cmath>

namespace tilewise::serve {

/// A number that knows whether anything it came from was assumed.
struct Figure {
  double value = 0;
  bool is_assumed = false;
};

inline Figure operator+(Figure a, Figure b) {
  return {a.value + b.value, a.is_assumed || b.is_assumed};
}
inline Figure operator*(Figure a, Figure b) {
  return {a.value * b.value, a.is_assumed || b.is_assumed};
}
inline Figure operator/(Figure a, Figure b) {
  return {a.value / b.value, a.is_assumed || b.is_assumed};
}
inline Figure greater(Figure a, Figure b) {
  return {std::max(a.value, b.value), a.is_assumed || b.is_assumed};
}
/// A rounding error buys no machine.
inline Figure rounded_up(Figure a) {
  constexpr double kJustBelow = 1 - 1e-12;
  return {std::ceil(a.value * kJustBelow), a.is_assumed};
}

}  // namespace tilewise::serve
