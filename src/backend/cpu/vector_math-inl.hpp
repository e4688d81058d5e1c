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
  explicit Epilogue(const Convolution& op) : relu_clip_(op.relu_clip) {
    if (op.activation && !has_unfused_activation(op)) {
      kind_ = op.activation->kind == Activation::Kind::swish ? Kind::silu : Kind::hard_swish;
    } else if (op.relu_clip != ReluClip{}) {
      kind_ = op.relu_clip == ReluClip{.low = 0} ? Kind::relu : Kind::relu_clip;
    }
  }

  /// Calls `use` with the activation as a lambda, so that its loops need not branch on the kind.
  template <class Use>
  HWY_INLINE void with(Use use) const {
    switch (kind_) {
      case Kind::none: return use([](Floats x) HWY_ATTR { return x; });
      case Kind::relu:
        return use([](Floats x) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x); });
      case Kind::relu_clip:
        return use([op = relu_clip_](Floats x) HWY_ATTR { return apply_relu_clip(op, x); });
      case Kind::hard_swish: return use([](Floats x) HWY_ATTR { return hard_swish(x); });
      case Kind::silu: return use([](Floats x) HWY_ATTR { return silu(x); });
    }
  }

 private:
  enum class Kind { none, relu, relu_clip, hard_swish, silu };
  Kind kind_ = Kind::none;
  ReluClip relu_clip_;
};

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
