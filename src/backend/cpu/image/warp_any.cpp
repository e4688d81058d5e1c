// Each lane is one output pixel. Nothing is fused or approximated, so every instruction set rounds
// alike.

#include "backend/cpu/image/pixel_kernels.hpp"
#include "backend/host_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/warp_any.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/image/locate-inl.hpp"
#include "backend/cpu/image/separable_warp-inl.hpp"
#include "backend/cpu/image/taps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

// `bytes` is a compile-time constant for the usual pixels, which turns memcpy into a move.
template <class Size>
void pick_pixels(const Warp& warp, const View& source, const View& out, Size bytes) {
  const std::byte* from = source.data;
  for_each_run<float>(warp, source, out,
                      [=](const LocatedRun<float>& run, std::byte* to, Index count) {
                        for (Index i = 0; i < count; ++i)
                          std::memcpy(to + i * bytes, from + run.offset[i], bytes);
                      });
}

template <Index... kSizes>
void pick_nearest(const Warp& warp, const View& source, const View& out) {
  const Index bytes = out.pixel_bytes();
  const bool done =
      ((bytes == kSizes &&
        (pick_pixels(warp, source, out, std::integral_constant<Index, kSizes>{}), true)) ||
       ...);
  if (!done) pick_pixels(warp, source, out, bytes);
}

// The usual case, unrolled: a plain filter within one plane.
template <class T, int kChannels, int kTaps>
void write_plain_run(const View& source, const LocatedRun<float>& run, T* out, Index count) {
  const std::byte* const first = source.data;
  const Index row_bytes = source.stride[kY];
  for (Index i = 0; i < count; i += kLanes) {
    Floats across[kTaps];
    Floats down[kTaps];
    simple_weights(kFloat, hn::Load(kFloat, run.distance[kX] + i), across);
    simple_weights(kFloat, hn::Load(kFloat, run.distance[kY] + i), down);
    Sums<kChannels> sums;
    HWY_UNROLL(4)
    for (int tap = 0; tap < kTaps; ++tap) {
      const auto row = sum_group<T, kChannels>(first + tap * row_bytes, run.offset + i, across);
      HWY_UNROLL(3)
      for (int c = 0; c < kChannels; ++c) accumulate<T>(sums.of[c], tap == 0, row.of[c], down[tap]);
    }
    store_pixels(sums.of, out + i * kChannels, kChannels, count - i);
  }
}

// Any filter. It takes kChannels channels and kGroup taps along x at a time. For groups of more
// than one, those must be all of the pixel's channels.
template <class T, int kChannels, int kGroup>
class Interpolator {
 public:
  Interpolator(const Warp& warp, const View& source)
      : source_(source), weights_{{warp, kZ}, {warp, kY}, {warp, kX}} {}

  void write_run(const LocatedRun<float>& run, T* out, Index count) {
    const int channels = kGroup > 1 ? kChannels : source_.channels;
    for (Index i = 0; i < count; i += kLanes) {
      HWY_UNROLL(3)
      for (const int a : kAxes) weights_[a].weigh(run.distance[a] + i);
      for (int c = 0; c < channels; c += kChannels) {
        sum_along<kZ>(source_.data + c * sizeof(T), run.offset + i)
            .store(out + i * channels, c, channels, count - i);
      }
    }
  }

 private:
  template <int kAxis>
  HWY_INLINE Sums<kChannels> sum_along(const std::byte* first, const int32_t* offsets) const {
    const Weights<float>& weights = weights_[kAxis];
    if constexpr (kAxis == kX) {
      return sum_row<T, kChannels, kGroup>(first, source_.stride[kX], offsets, weights.data(),
                                           weights.count(), 0);
    } else {
      auto sums = Sums<kChannels>::all(0);
      for (Index tap = 0; tap < weights.count(); ++tap, first += source_.stride[kAxis])
        sums.template add_weighted<T>(sum_along<kAxis + 1>(first, offsets), weights[tap]);
      return sums;
    }
  }

  View source_;
  Weights<float> weights_[3];
};

template <class T, int kChannels, int kGroup>
void interpolate_in_groups(const Warp& warp, const View& source, const View& out) {
  if (const Index width = SeparableWarp<T, kChannels, kGroup>::widest_strip(warp, out))
    return SeparableWarp<T, kChannels, kGroup>(warp, source, width).write(out);
  const bool plain = is_plain(warp);
  Interpolator<T, kChannels, kGroup> interpolator(warp, source);
  for_each_run<float>(warp, source, out,
                      [&](const LocatedRun<float>& run, std::byte* to, Index count) {
                        if constexpr (kGroup > 1) {
                          if (plain)
                            return write_plain_run<T, kChannels, kGroup>(
                                source, run, reinterpret_cast<T*>(to), count);
                        }
                        interpolator.write_run(run, reinterpret_cast<T*>(to), count);
                      });
}

template <class T>
void interpolate(const Warp& warp, const View& source, const View& out) {
  const bool pairs = warp.taps(kX).count <= 2;
  if (out.channels == 1 && pairs) return interpolate_in_groups<T, 1, 2>(warp, source, out);
  if (out.channels == 1) return interpolate_in_groups<T, 1, 4>(warp, source, out);
  if (out.channels == 3 && pairs) return interpolate_in_groups<T, 3, 2>(warp, source, out);
  if (out.channels == 3) return interpolate_in_groups<T, 3, 4>(warp, source, out);
  interpolate_in_groups<T, 4, 1>(warp, source, out);
}

void footprints(const Warp& warp, const View& source, const View& out,
                const std::function<void(const Footprints&)>& visit) {
  constexpr Index kWidth = hn::MaxLanes(hn::ScalableTag<double>());
  Weights<double> weights[3] = {{warp, kZ}, {warp, kY}, {warp, kX}};
  const auto visit_run = [&](const LocatedRun<double>& run, std::byte* to, Index count) HWY_ATTR {
    for (Index i = 0; i < count; i += kWidth) {
      for (const int a : kAxes) weights[a].weigh(run.distance[a] + i);
      visit({std::min(kWidth, count - i),
             to + i * out.pixel_bytes(),
             run.offset + i,
             {weights[kZ].count(), weights[kY].count(), weights[kX].count()},
             {weights[kZ].data(), weights[kY].data(), weights[kX].data()},
             kWidth});
    }
  };
  for_each_run<double>(warp, source, out, visit_run);
}

void any(const Warp& warp, const View& source, const View& out) {
  if (!warp.interpolates()) {
    if (warp.is_separable()) return pick_separably(warp, source, out);
    return pick_nearest<1, 2, 3, 4, 6, 8, 12>(warp, source, out);
  }
  if (out.dtype == DType::u8) return interpolate<uint8_t>(warp, source, out);
  if (out.dtype == DType::u16) return interpolate<uint16_t>(warp, source, out);
  if (out.dtype == DType::i16) return interpolate<int16_t>(warp, source, out);
  if (out.dtype == DType::f32) return interpolate<float>(warp, source, out);
  warp_valid(warp, {}, source, out, false);  // The other types need float64.
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(any);
HWY_EXPORT(footprints);

void warp_any(const Warp& warp, const View& source, const View& out) {
  HWY_DYNAMIC_DISPATCH(any)(warp, source, out);
}

void for_each_footprint(const Warp& warp, const View& source, const View& out,
                        const std::function<void(const Footprints&)>& visit) {
  HWY_DYNAMIC_DISPATCH(footprints)(warp, source, out, visit);
}

}  // namespace tilewise::cpu
#endif
