#pragma once

#include <bit>
#include <cmath>
#include <numbers>

#include "backend/common/fast_conv.hpp"
#include "backend/common/recolour_factors.hpp"
#include "graph/ops/ops.hpp"

// Emulates the part of the Highway SIMD library that backend/common/simd/ uses, for vectors of one
// lane, so that the GPU runs the CPU's arithmetic. Highway's type tags are plain numbers here.

#define HWY_INLINE TILEWISE_HOST_DEVICE inline
#define HWY_ATTR
#define HWY_UNROLL(count)

namespace tilewise::cuda::lane {
namespace hn {

// NOLINTBEGIN(readability-identifier-naming): the names are Highway's.
// clang-format off
template <class T> using ScalableTag = T;
template <class D> using Vec = D;
template <class D> using TFromD = D;

template <class T, class U> HWY_INLINE T Set(T /*tag*/, U value) { return static_cast<T>(value); }
template <class T> HWY_INLINE T Zero(T /*tag*/) { return 0; }
template <class T, class U> HWY_INLINE T BitCast(T /*tag*/, U value) { return __builtin_bit_cast(T, value); }
HWY_INLINE float ConvertTo(float /*tag*/, int32_t value) { return static_cast<float>(value); }
HWY_INLINE int32_t ConvertInRangeTo(int32_t /*tag*/, float value) { return saturate<int32_t>(value); }

// Integers wrap.
HWY_INLINE int32_t Add(int32_t a, int32_t b) { return static_cast<int32_t>(int64_t{a} + b); }
HWY_INLINE int32_t Sub(int32_t a, int32_t b) { return static_cast<int32_t>(int64_t{a} - b); }
template <int kBy, class T> HWY_INLINE T ShiftLeft(T a) { return a << kBy; }
template <int kBy, class T> HWY_INLINE T ShiftRight(T a) { return a >> kBy; }
template <class T> HWY_INLINE T Add(T a, T b) { return a + b; }
template <class T> HWY_INLINE T Sub(T a, T b) { return a - b; }
template <class T> HWY_INLINE T Mul(T a, T b) { return a * b; }
template <class T> HWY_INLINE T Div(T a, T b) { return a / b; }
template <class T> HWY_INLINE T Xor(T a, T b) { return a ^ b; }
template <class T> HWY_INLINE bool Eq(T a, T b) { return a == b; }
template <class T> HWY_INLINE bool Ne(T a, T b) { return a != b; }
template <class T> HWY_INLINE bool Lt(T a, T b) { return a < b; }
template <class T> HWY_INLINE bool Le(T a, T b) { return a <= b; }
template <class T> HWY_INLINE bool Gt(T a, T b) { return a > b; }
template <class T> HWY_INLINE bool Ge(T a, T b) { return a >= b; }
template <class T> HWY_INLINE T Neg(T a) { return -a; }
template <class T> HWY_INLINE T Abs(T a) { return std::abs(a); }
template <class T> HWY_INLINE T Min(T a, T b) { return a < b ? a : b; }
template <class T> HWY_INLINE T Max(T a, T b) { return a > b ? a : b; }
template <class T> HWY_INLINE T Round(T a) { return std::rint(a); }
template <class T> HWY_INLINE T CopySign(T a, T sign) { return std::copysign(a, sign); }
template <class T> HWY_INLINE T IfThenElse(bool mask, T a, T b) { return mask ? a : b; }
template <class T> HWY_INLINE T IfThenElseZero(bool mask, T a) { return mask ? a : T{}; }
template <class T> HWY_INLINE T IfThenZeroElse(bool mask, T b) { return mask ? T{} : b; }

HWY_INLINE bool And(bool a, bool b) { return a && b; }
HWY_INLINE bool Or(bool a, bool b) { return a || b; }
HWY_INLINE bool AndNot(bool a, bool b) { return !a && b; }
HWY_INLINE bool IsNaN(float a) { return std::isnan(a); }
HWY_INLINE bool IsFinite(float a) { return std::isfinite(a); }
HWY_INLINE float Floor(float a) { return std::floor(a); }
HWY_INLINE float Sqrt(float a) { return std::sqrt(a); }
HWY_INLINE float MulAdd(float a, float b, float c) { return std::fma(a, b, c); }
HWY_INLINE float NegMulAdd(float a, float b, float c) { return std::fma(-a, b, c); }
HWY_INLINE float Exp(float /*tag*/, float a) { return std::exp(a); }
HWY_INLINE float Expm1(float /*tag*/, float a) { return std::expm1(a); }
HWY_INLINE float Log(float /*tag*/, float a) { return std::log(a); }
HWY_INLINE float Log1p(float /*tag*/, float a) { return std::log1p(a); }
HWY_INLINE float Tanh(float /*tag*/, float a) { return std::tanh(a); }
// clang-format on
// NOLINTEND(readability-identifier-naming)

}  // namespace hn

// Each needs those above it.
// clang-format off
#include "backend/common/simd/basics-inl.hpp"
#include "backend/common/simd/portable_math-inl.hpp"
#include "backend/common/simd/activations-inl.hpp"
#include "backend/common/simd/derivatives-inl.hpp"
#include "backend/common/simd/filters-inl.hpp"
#include "backend/common/simd/colours-inl.hpp"
#include "backend/common/simd/winograd-inl.hpp"
// clang-format on

}  // namespace tilewise::cuda::lane

#undef HWY_INLINE
#undef HWY_ATTR
#undef HWY_UNROLL
