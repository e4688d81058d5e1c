#pragma once

#include <algorithm>
#include <cmath>

namespace tilewise::serve {

/// A number that knows whether anything it came from was assumed.
struct Quantity {
  double value = 0;
  bool is_assumed = false;
};

inline Quantity operator+(Quantity a, Quantity b) {
  return {a.value + b.value, a.is_assumed || b.is_assumed};
}
inline Quantity operator*(Quantity a, Quantity b) {
  return {a.value * b.value, a.is_assumed || b.is_assumed};
}
inline Quantity operator/(Quantity a, Quantity b) {
  return {a.value / b.value, a.is_assumed || b.is_assumed};
}
inline Quantity greater(Quantity a, Quantity b) {
  return {std::max(a.value, b.value), a.is_assumed || b.is_assumed};
}
/// A floating-point error does not round up to another machine.
inline Quantity rounded_up(Quantity a) {
  constexpr double kJustBelow = 1 - 1e-12;
  return {std::ceil(a.value * kJustBelow), a.is_assumed};
}

}  // namespace tilewise::serve
