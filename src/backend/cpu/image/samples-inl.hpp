// Converts between a pixel type and float32. Highway compiles this once for each instruction set.

#if defined(TILEWISE_SAMPLES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_SAMPLES_INL
#undef TILEWISE_SAMPLES_INL
#else
#define TILEWISE_SAMPLES_INL
#endif

#include "backend/cpu/vector_math-inl.hpp"
#include "base/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// As many samples (channel values, as in TIFF) as there are floats in a vector.
template <class T>
using SampleTag = hn::Rebind<T, hn::ScalableTag<float>>;

template <class T>
HWY_INLINE Floats to_floats(hn::Vec<SampleTag<T>> samples) {
  if constexpr (std::is_floating_point_v<T>) {
    return samples;
  } else if constexpr (sizeof(T) == sizeof(float)) {
    return hn::ConvertTo(kFloat, samples);
  } else {
    return hn::ConvertTo(kFloat, hn::PromoteTo(kInt, samples));
  }
}

/// Rounds to the nearest samples.
template <class T>
HWY_INLINE hn::Vec<SampleTag<T>> to_samples(Floats values) {
  if constexpr (std::is_floating_point_v<T>) {
    return values;
  } else {
    // Some instruction sets convert a NaN to the lowest integer.
    if constexpr (std::is_signed_v<T>) values = hn::IfThenZeroElse(hn::IsNaN(values), values);
    if constexpr (sizeof(T) == sizeof(float)) {
      return hn::ConvertTo(kInt, rounded(values));
    } else {
      return hn::DemoteTo(SampleTag<T>(), hn::ConvertInRangeTo(kInt, rounded(values)));
    }
  }
}

/// Loads the first kChannels channels of a vector's worth of pixels, of which `count` exist.
template <size_t kChannels, class T>
HWY_INLINE void load_pixels(const T* from, Index stride, Index count, Floats (&to)[kChannels]) {
  constexpr SampleTag<T> kTag;
  if (count >= kLanes && stride == kChannels) {
    if constexpr (kChannels == 1) {
      to[0] = to_floats<T>(hn::LoadU(kTag, from));
      return;
    } else if constexpr (kChannels == 3) {
      hn::Vec<SampleTag<T>> loaded[3];
      hn::LoadInterleaved3(kTag, from, loaded[0], loaded[1], loaded[2]);
      HWY_UNROLL(3)
      for (int c = 0; c < 3; ++c) to[c] = to_floats<T>(loaded[c]);
      return;
    }
  }
  for (size_t c = 0; c < kChannels; ++c) {
    T lanes[kLanes]{};
    for (Index i = 0; i < std::min(count, kLanes); ++i) lanes[i] = from[i * stride + c];
    to[c] = to_floats<T>(hn::LoadU(kTag, lanes));
  }
}

template <class T>
HWY_NOINLINE void store_strided(Floats values, T* to, Index stride, Index count) {
  T lanes[kLanes];
  hn::StoreU(to_samples<T>(values), SampleTag<T>(), lanes);
  for (Index i = 0; i < std::min(count, kLanes); ++i) to[i * stride] = lanes[i];
}

/// The reverse of `load_pixels`. Integers must be within 2^31 of 0.
template <size_t kChannels, class T>
HWY_INLINE void store_pixels(const Floats (&from)[kChannels], T* to, Index stride, Index count) {
  if (count >= kLanes && stride == kChannels) {
    if constexpr (kChannels == 1) {
      return hn::StoreU(to_samples<T>(from[0]), SampleTag<T>(), to);
    } else if constexpr (kChannels == 3) {
      return hn::StoreInterleaved3(to_samples<T>(from[0]), to_samples<T>(from[1]),
                                   to_samples<T>(from[2]), SampleTag<T>(), to);
    }
  }
  for (size_t c = 0; c < kChannels; ++c) store_strided(from[c], to + c, stride, count);
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
