#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "tilewise/options.hpp"

/// Marks a function that a GPU runs too. One that is `constexpr` needs no mark.
#ifdef __CUDACC__
#define TILEWISE_HOST_DEVICE __host__ __device__
#else
#define TILEWISE_HOST_DEVICE
#endif

namespace tilewise {

/// NumPy's names, in the order of DType.
inline constexpr std::array<std::string_view, 14> kTypeNames = {
    "uint8", "uint16", "int16",   "int32",   "float32",  "int8", "uint32",
    "int64", "uint64", "float16", "float64", "bfloat16", "bool", "str"};
/// The names of the types that an image can have.
inline constexpr auto kPixelTypeNames =
    std::span(kTypeNames).first<static_cast<int>(DType::bf16)>();

constexpr std::string_view name_of(DType dtype) { return kTypeNames[static_cast<int>(dtype)]; }
constexpr bool is_pixel_type(DType dtype) { return dtype < DType::bf16; }
/// Returns NumPy's letter for the kind of a pixel type: 'u', 'i' or 'f'.
constexpr char kind_of(DType dtype) { return name_of(dtype).front(); }
constexpr bool is_float(DType dtype) { return kind_of(dtype) == 'f'; }

/// Whether the SIMD and GPU kernels take this type. Other types are computed in float64, on the
/// host.
constexpr bool is_kernel_type(DType dtype) { return dtype <= DType::f32; }

/// Calls `visit(T{})` with the C++ type of a DType that passes `is_kernel_type`.
template <class Visit>
constexpr decltype(auto) with_kernel_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::u8: return visit(std::uint8_t{});
    case DType::u16: return visit(std::uint16_t{});
    case DType::i16: return visit(std::int16_t{});
    case DType::i32: return visit(std::int32_t{});
    default: return visit(float{});
  }
}

/// Calls `visit(T{})` with the C++ type of a pixel type.
template <class Visit>
constexpr decltype(auto) with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::i8: return visit(std::int8_t{});
    case DType::u32: return visit(std::uint32_t{});
    case DType::i64: return visit(std::int64_t{});
    case DType::u64: return visit(std::uint64_t{});
    case DType::f16: return visit(_Float16{});
    case DType::f64: return visit(double{});
    default: return with_kernel_type(dtype, visit);
  }
}

/// Returns the bytes of one element, or 0 for strings, whose size varies.
constexpr std::int64_t size_of(DType dtype) {
  if (!is_pixel_type(dtype)) return dtype == DType::bf16 ? 2 : dtype == DType::boolean ? 1 : 0;
  return with_type(dtype, [](auto sample) { return std::int64_t{sizeof(sample)}; });
}

/// Returns the pixel type of this kind and size, if there is one.
constexpr std::optional<DType> pixel_type(char kind, std::int64_t bytes) {
  for (int i = 0; i < std::ssize(kPixelTypeNames); ++i) {
    if (kind_of(DType{i}) == kind && size_of(DType{i}) == bytes) return DType{i};
  }
  return std::nullopt;
}

template <class T>
inline constexpr double kLowest = static_cast<double>(std::numeric_limits<T>::lowest());
/// The largest value of T. For 64-bit integers it is rounded up to a double.
template <class T>
inline constexpr double kHighest = static_cast<double>(std::numeric_limits<T>::max());
template <>
inline constexpr double kHighest<_Float16> = 65504;
template <>
inline constexpr double kLowest<_Float16> = -kHighest<_Float16>;

constexpr double lowest_of(DType dtype) {
  return with_type(dtype, []<class T>(T) { return kLowest<T>; });
}

constexpr double highest_of(DType dtype) {
  return with_type(dtype, []<class T>(T) { return kHighest<T>; });
}

/// Converts to T. For an integer type it rounds and clamps, and turns NaN into 0.
template <class T>
TILEWISE_HOST_DEVICE T saturate(double value) {
  if constexpr (!std::is_integral_v<T>) {
    return static_cast<T>(value);
  } else {
    if (std::isnan(value)) return 0;
    if constexpr (sizeof(T) == sizeof(double)) {
      if (value >= kHighest<T>) return std::numeric_limits<T>::max();
    }
    return static_cast<T>(std::clamp(std::floor(value + 0.5), +kLowest<T>, +kHighest<T>));
  }
}

/// Whether the type can represent the value. A float type may round it, but must not overflow.
inline bool is_value_of(DType dtype, double value) {
  if (is_float(dtype)) {
    return !std::isfinite(value) || with_type(dtype, [&]<class T>(T) {
      return std::isfinite(static_cast<double>(static_cast<T>(value)));
    });
  }
  return value >= lowest_of(dtype) && value <= highest_of(dtype) && value == std::floor(value);
}

}  // namespace tilewise
