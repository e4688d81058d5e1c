// Helpers for the float32 kernels. Highway compiles this once for each instruction set.

#if defined(TILEWISE_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_VECTOR_MATH_INL
#undef TILEWISE_VECTOR_MATH_INL
#else
#define TILEWISE_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

#include <numbers>

#include "backend/cpu/row_kernels.hpp"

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

/// Writes `compute(pixel, channel, channels left)` to each vector of the row.
template <class Compute>
HWY_INLINE void for_each_vector(const Row& out, Compute compute) {
  constexpr Index kPixelsAhead = 8;
  for (Index i = 0; i < out.pixels; ++i) {
    for (Index c = 0; c < out.channels; c += kLanes) {
      prepare_to_store<1>(out[i + kPixelsAhead] + c, 0);
      store_up_to(compute(i, c, out.channels - c), out[i] + c, out.channels - c);
    }
  }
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

HWY_INLINE Floats hard_swish(Floats x) {
  const Floats ramp = hn::MulAdd(x, splat(1.0F / 6), splat(0.5F));
  return hn::Mul(x, hn::Min(hn::Max(ramp, splat(0)), splat(1)));
}

/// x / (1 + exp(-x)), within 2e-7 of x. A NaN stays one, whatever the rest makes of it.
HWY_INLINE Floats silu(Floats x) {
  constexpr float kBias = 127;  // Of a float's exponent. One past the highest makes an infinity.
  constexpr int kFractionBits = 23;
  const Floats power = hn::Min(
      hn::Max(hn::Mul(x, splat(-std::numbers::log2e_v<float>)), splat(-kBias)), splat(kBias + 1));
  // Adding this rounds to a whole number, and leaves that in the low bits with the bias.
  const Floats shifter = splat(0x1.8p23F + kBias);
  const Floats shifted = hn::Add(power, shifter);
  const Floats rest = hn::Sub(power, hn::Sub(shifted, shifter));
  Floats sum = splat(1.3390863e-3F);  // A fit to 2^rest, from -0.5 to 0.5.
  for (const float c : {9.6760318e-3F, 5.5503571e-2F, 2.4022107e-1F, 6.9314718e-1F, 1.0F})
    sum = hn::MulAdd(sum, rest, splat(c));
  const hn::RebindToUnsigned<hn::ScalableTag<float>> bits;
  const Floats scale =
      hn::BitCast(kFloat, hn::ShiftLeft<kFractionBits>(hn::BitCast(bits, shifted)));
  return hn::Div(x, hn::MulAdd(sum, scale, splat(1)));
}

/// What a convolution does to its sums while they are in registers. See `activates_later`.
class Ending {
 public:
  explicit Ending(const Convolution& op) : rectifier_(op.rectifier) {
    if (op.activation && !activates_later(op)) {
      kind_ = op.activation->kind == Activation::Kind::swish ? Kind::silu : Kind::hard_swish;
    } else if (op.rectifier != Rectifier{}) {
      kind_ = op.rectifier == Rectifier{.low = 0} ? Kind::relu : Kind::rectifier;
    }
  }

  /// Calls `use` with the function, so that its loops need not choose again.
  template <class Use>
  HWY_INLINE void with(Use use) const {
    switch (kind_) {
      case Kind::none: return use([](Floats x) HWY_ATTR { return x; });
      case Kind::relu:
        return use([](Floats x) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x); });
      case Kind::rectifier:
        return use([op = rectifier_](Floats x) HWY_ATTR { return rectify(op, x); });
      case Kind::hard_swish: return use([](Floats x) HWY_ATTR { return hard_swish(x); });
      case Kind::silu: return use([](Floats x) HWY_ATTR { return silu(x); });
    }
  }

 private:
  enum class Kind { none, relu, rectifier, hard_swish, silu };
  Kind kind_ = Kind::none;
  Rectifier rectifier_;
};

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
