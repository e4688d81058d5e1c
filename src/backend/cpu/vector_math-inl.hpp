// Helpers for the float32 kernels. Highway compiles this once for each instruction set.

#if defined(TILEWISE_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_VECTOR_MATH_INL
#undef TILEWISE_VECTOR_MATH_INL
#else
#define TILEWISE_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

#include <numbers>

#include "backend/cpu/layers/row_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#include "backend/common/simd/basics-inl.hpp"

inline constexpr Index kLanes = hn::MaxLanes(kFloat);
inline constexpr Index kVectorRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// An unrolled loop, whose indices can select registers.
template <Index kCount, class Visit>
HWY_INLINE void for_each_index(Visit visit) {
  HWY_UNROLL(64)
  for (Index i = 0; i < kCount; ++i) visit(i);
}

/// Loads a vector, or the `count` values that are left.
HWY_INLINE Floats load_up_to(const float* from, Index count) {
  return count >= kLanes ? hn::LoadU(kFloat, from) : hn::LoadN(kFloat, from, count);
}

HWY_INLINE void store_up_to(Floats values, float* to, Index count) {
  if (count >= kLanes) return hn::StoreU(values, kFloat, to);
  hn::StoreN(values, kFloat, to, count);
}

/// Prefetches for writing. Stores retire in order, so those that miss the cache wait one after
/// another. Prefetches overlap.
template <Index kCount>
HWY_INLINE void prepare_to_store(float* first, Index stride) {
  HWY_UNROLL(12)
  for (Index i = 0; i < kCount; ++i) __builtin_prefetch(first + i * stride, 1);
}

/// The same loads and stores, for unrolled code: where masks are free, they take no branch.
class FirstLanes {
 public:
#if HWY_TARGET == HWY_AVX3
  explicit FirstLanes(Index count) : mask_(hn::FirstN(kFloat, std::min(count, kLanes))) {}
  HWY_INLINE Floats load(const float* from) const { return hn::MaskedLoad(mask_, kFloat, from); }
  HWY_INLINE void store(Floats x, float* to) const { hn::BlendedStore(x, mask_, kFloat, to); }

 private:
  hn::Mask<hn::ScalableTag<float>> mask_;
#else
  explicit FirstLanes(Index count) : count_(count) {}
  HWY_INLINE Floats load(const float* from) const { return load_up_to(from, count_); }
  HWY_INLINE void store(Floats x, float* to) const { store_up_to(x, to, count_); }

 private:
  Index count_;
#endif
};

/// Lane i of the result is the sum of the lanes of vector i.
template <Index kCount, Index kLanesEach = kLanes>
HWY_INLINE Floats lane_sums(const Floats (&vectors)[kCount]) {
  if constexpr (kLanesEach == 1) {
    return vectors[0];
  } else {
    Floats halved[(kCount + 1) / 2];
    HWY_UNROLL(8)
    for (Index i = 0; i < kCount; i += 2) {
      const Floats next = i + 1 < kCount ? vectors[i + 1] : hn::Zero(kFloat);
      halved[i / 2] = hn::Add(hn::ConcatEven(kFloat, next, vectors[i]),
                              hn::ConcatOdd(kFloat, next, vectors[i]));
    }
    return lane_sums<(kCount + 1) / 2, kLanesEach / 2>(halved);
  }
}

/// As `clamp`. On x86, Min and Max return their second operand if it is NaN.
HWY_INLINE Floats clip(Floats x, Floats low, Floats high) {
  return HWY_ARCH_X86 ? hn::Min(high, hn::Max(low, x)) : clamp(x, low, high);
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

/// What a convolution does to its sums while they are in registers. See `has_unfused_activation`.
class Epilogue {
 public:
  explicit Epilogue(const ReluClip& op) : relu_clip_(op) {
    if (op != ReluClip{}) kind_ = op.slope == 1 ? Kind::clip : Kind::relu_clip;
  }
  explicit Epilogue(const Convolution& op) : Epilogue(op.relu_clip) {
    if (!op.activation || has_unfused_activation(op)) return;
    const auto [kind, alpha, beta] = *op.activation;
    kind_ = kind == Activation::Kind::swish ? Kind::silu : Kind::hard_swish;
    if (kind != Activation::Kind::quantize) return;
    kind_ = Kind::quantize;
    step_ = alpha;
    for (float* bound : {&relu_clip_.low, &relu_clip_.high})
      *bound = std::clamp(*bound / alpha, -beta, Grid8::kLast - beta);
  }

  /// Calls `use` with the activation as a lambda, so that its loops need not branch on the kind.
  template <class Use>
  HWY_INLINE void with(Use use) const {
    switch (kind_) {
      case Kind::none: return use([](Floats x) HWY_ATTR { return x; });
      case Kind::clip:
        return use([low = splat(relu_clip_.low), high = splat(relu_clip_.high)](Floats x)
                       HWY_ATTR { return clip(x, low, high); });
      case Kind::relu_clip:
        return use([op = relu_clip_](Floats x) HWY_ATTR { return apply_relu_clip(op, x); });
      case Kind::hard_swish: return use([](Floats x) HWY_ATTR { return hard_swish(x); });
      case Kind::silu: return use([](Floats x) HWY_ATTR { return silu(x); });
      case Kind::quantize:
        return use([low = splat(relu_clip_.low), high = splat(relu_clip_.high), step = splat(step_),
                    factor = splat(1 / step_)](Floats x) HWY_ATTR {
          return hn::Mul(nearest_even(clip(hn::Mul(x, factor), low, high)), step);
        });
    }
  }

 private:
  enum class Kind { none, clip, relu_clip, hard_swish, silu, quantize };
  Kind kind_ = Kind::none;
  ReluClip relu_clip_;  // For `quantize`, its bounds count steps.
  float step_ = 1;
};

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
