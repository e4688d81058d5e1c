#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "core/anywhere.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// Calls `visit(T{})` with the C++ type of `dtype`.
template <class Visit>
constexpr decltype(auto) with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::u8: return visit(std::uint8_t{});
    case DType::u16: return visit(std::uint16_t{});
    case DType::i16: return visit(std::int16_t{});
    case DType::i32: return visit(std::int32_t{});
    case DType::f32: break;
  }
  return visit(float{});
}

constexpr std::int64_t size_of(DType dtype) {
  return with_type(dtype, [](auto sample) { return std::int64_t{sizeof(sample)}; });
}

template <class T>
inline constexpr double kLowest = std::numeric_limits<T>::lowest();
template <class T>
inline constexpr double kHighest = std::numeric_limits<T>::max();

constexpr double lowest_of(DType dtype) {
  return with_type(dtype, []<class T>(T) { return kLowest<T>; });
}

constexpr double highest_of(DType dtype) {
  return with_type(dtype, []<class T>(T) { return kHighest<T>; });
}

/// NumPy's name for the type.
constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"uint8", "uint16", "int16", "int32", "float32"};
  return kNames[static_cast<int>(dtype)];
}

/// The nearest value of type T.
template <class T>
TILEWISE_ANYWHERE T saturate(double value) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else {
    if (std::isnan(value)) return 0;
    return static_cast<T>(std::clamp(std::floor(value + 0.5), +kLowest<T>, +kHighest<T>));
  }
}

}  // namespace tilewise
