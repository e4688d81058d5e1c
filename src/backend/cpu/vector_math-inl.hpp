// Helpers for the float32 kernels. Highway compiles this once for each instruction set.

#if defined(TILEWISE_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_VECTOR_MATH_INL
#undef TILEWISE_VECTOR_MATH_INL
#else
#define TILEWISE_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

#include "backend/ops.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloat;
inline constexpr Index kLanes = hn::MaxLanes(kFloat);
using Floats = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloat, value); }

/// Loads a vector, or the `count` values that are left.
HWY_INLINE Floats load_up_to(const float* from, Index count) {
  return count >= kLanes ? hn::LoadU(kFloat, from) : hn::LoadN(kFloat, from, count);
}

HWY_INLINE void store_up_to(Floats values, float* to, Index count) {
  if (count >= kLanes) return hn::StoreU(values, kFloat, to);
  hn::StoreN(values, kFloat, to, count);
}

/// Stores retire in order, so those that miss the cache wait one after another. Prefetches overlap.
template <Index kCount>
HWY_INLINE void prepare_to_store(float* first, Index stride) {
  HWY_UNROLL(12)
  for (Index i = 0; i < kCount; ++i) __builtin_prefetch(first + i * stride, 1);
}

/// Comparisons, not Min and Max, so that NaN stays NaN on every instruction set.
HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) {
  return hn::IfThenElse(hn::Gt(x, high), high, hn::IfThenElse(hn::Lt(x, low), low, x));
}

HWY_INLINE Floats larger(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
}

HWY_INLINE Floats rectify(const Rectifier& rectifier, Floats x) {
  const Floats scaled = hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(rectifier.slope)), x);
  return clamp(scaled, splat(rectifier.low), splat(rectifier.high));
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
