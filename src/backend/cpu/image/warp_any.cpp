// Each lane is one output pixel. Nothing is fused or approximated, so every instruction set rounds
// alike.
//
// A pixel's taps along x lie side by side in the source. Loading 16 bytes of them for each lane and
// transposing is several times as fast as gathering them word by word.

#include "backend/cpu/image/pixel_kernels.hpp"
#include "backend/host_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/warp_any.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/image/locate-inl.hpp"
#include "backend/cpu/image/samples-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

#include "backend/common/simd/portable_math-inl.hpp"
// After that, which it uses.
#include "backend/common/simd/filters-inl.hpp"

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

bool is_simple(const Warp& warp, int axis) {
  return warp.taps(axis).count == (warp.interpolation == Interpolation::cubic ? 4 : 2);
}

// The weights of one axis's taps, for a vector of pixels. Zeros follow them, up to a multiple of 4.
template <class Real>
class Weights {
 public:
  using Tag = hn::ScalableTag<Real>;
  using V = hn::Vec<Tag>;

  Weights(const Warp& warp, int axis)
      : interpolation_(warp.interpolation),
        narrowing_(static_cast<Real>(1 / warp.widening[axis])),
        count_(warp.taps(axis).count),
        values_(round_up(count_, 4) * kWidth) {
    put(0, hn::Set(kTag, 1));
  }

  Index count() const { return count_; }
  const Real* data() const { return values_.data(); }
  HWY_INLINE V operator[](Index tap) const { return hn::LoadU(kTag, &values_[tap * kWidth]); }

  HWY_INLINE void weigh(const Real* distances) {
    if (count_ == 1) return;
    const V distance = hn::Load(kTag, distances);
    if (count_ == 2) return put_plain<2>(distance);
    if (count_ == 4 && interpolation_ == Interpolation::cubic) return put_plain<4>(distance);
    weigh_any(distance);
  }

 private:
  static constexpr Tag kTag{};
  static constexpr Index kWidth = hn::MaxLanes(kTag);

  HWY_INLINE void put(Index tap, V weight) { hn::StoreU(weight, kTag, &values_[tap * kWidth]); }

  template <size_t kTaps>
  HWY_INLINE void put_plain(V distance) {
    V weights[kTaps];
    simple_weights(kTag, distance, weights);
    HWY_UNROLL(4)
    for (size_t k = 0; k < kTaps; ++k) put(k, weights[k]);
  }

  void weigh_any(V distance) {
    V total = hn::Zero(kTag);
    for (Index k = 0; k < count_; ++k) {
      const V weight = weigh_tap(kTag, interpolation_, narrowing_, distance, k);
      put(k, weight);
      total = hn::Add(total, weight);
    }
    const V scale = hn::Div(hn::Set(kTag, 1), total);
    for (Index k = 0; k < count_; ++k) put(k, hn::Mul((*this)[k], scale));
  }

  Interpolation interpolation_;
  Real narrowing_;
  Index count_;
  std::vector<Real> values_;  // [tap][lane]
};

// Each 16 bytes of the vector come from the offset of their first lane.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const std::byte* from, const int32_t* offsets) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(),
                                    reinterpret_cast<const uint8_t*>(from + offsets[0])));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from, offsets + hn::MaxLanes(half)),
                       load_blocks(half, from, offsets));
  }
}

// Lane i of words[k] becomes the k-th word after offsets[i].
HWY_INLINE void load_four_words(const std::byte* from, const int32_t* offsets, Ints* words) {
  const hn::ScalableTag<int64_t> pairs;
  const auto load = [&](int i) HWY_ATTR { return load_blocks(kInt, from, offsets + i); };
  const auto split = [&](Ints a, Ints b, Ints* two) HWY_ATTR {
    const auto first = hn::BitCast(pairs, a);
    const auto second = hn::BitCast(pairs, b);
    two[0] = hn::BitCast(kInt, hn::InterleaveLower(pairs, first, second));
    two[1] = hn::BitCast(kInt, hn::InterleaveUpper(pairs, first, second));
  };
  const Ints lanes[4] = {load(0), load(1), load(2), load(3)};
  split(hn::InterleaveLower(kInt, lanes[0], lanes[1]),
        hn::InterleaveLower(kInt, lanes[2], lanes[3]), words);
  split(hn::InterleaveUpper(kInt, lanes[0], lanes[1]),
        hn::InterleaveUpper(kInt, lanes[2], lanes[3]), words + 2);
}

// The sample at an index of those that the words hold.
template <class T>
HWY_INLINE Floats unpack(const Ints* words, int index) {
  constexpr int kWidth = 8 * sizeof(T);
  constexpr int kPerWord = 32 / kWidth;
  const Ints word = words[index / kPerWord];
  const int below = index % kPerWord * kWidth;
  if constexpr (std::is_floating_point_v<T>) {
    return hn::BitCast(kFloat, word);
  } else if constexpr (std::is_signed_v<T>) {
    return hn::ConvertTo(kFloat,
                         hn::ShiftRight<32 - kWidth>(hn::ShiftLeftSame(word, 32 - kWidth - below)));
  } else {
    const hn::ScalableTag<uint32_t> bits;
    Ints sample = hn::BitCast(kInt, hn::ShiftRightSame(hn::BitCast(bits, word), below));
    if (below + kWidth < 32) sample = hn::And(sample, hn::Set(kInt, (1 << kWidth) - 1));
    return hn::ConvertTo(kFloat, sample);
  }
}

template <int kChannels>
struct Sums {
  Floats of[kChannels];
};

// The first term is not added to anything.
template <class T>
HWY_INLINE void accumulate(Floats& sum, bool first, Floats value, Floats weight) {
  sum = first ? weighted<T>(value, weight) : hn::Add(sum, weighted<T>(value, weight));
}

// The weighted sums of kTaps pixels of kChannels channels, which lie side by side.
template <class T, int kChannels, int kTaps>
HWY_INLINE Sums<kChannels> sum_group(const std::byte* first, const int32_t* offsets,
                                     const Floats (&weights)[kTaps]) {
  constexpr int kQuads = ceil_div(kTaps * kChannels * sizeof(T), 16);
  Ints words[4 * kQuads];
  HWY_UNROLL(3)
  for (int q = 0; q < kQuads; ++q) load_four_words(first + 16 * q, offsets, words + 4 * q);
  Sums<kChannels> sums;
  HWY_UNROLL(12)
  for (int i = 0; i < kTaps * kChannels; ++i)
    accumulate<T>(sums.of[i % kChannels], i < kChannels, unpack<T>(words, i),
                  weights[i / kChannels]);
  return sums;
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
        const auto sums = sum_along<kZ>(source_.data + c * sizeof(T), run.offset + i);
        if constexpr (kGroup > 1) {
          store_pixels(sums.of, out + i * channels, channels, count - i);
        } else {
          for (int k = 0; k < std::min(kChannels, channels - c); ++k)
            store_strided(sums.of[k], out + i * channels + c + k, channels, count - i);
        }
      }
    }
  }

 private:
  template <int kAxis>
  HWY_INLINE Sums<kChannels> sum_along(const std::byte* first, const int32_t* offsets) const {
    Sums<kChannels> sums;
    HWY_UNROLL(4)
    for (int c = 0; c < kChannels; ++c) sums.of[c] = splat(0);
    const Weights<float>& weights = weights_[kAxis];
    constexpr Index kTapsAtOnce = kAxis == kX ? kGroup : 1;
    const Index count = kTapsAtOnce == 2 ? 2 : weights.count();
    for (Index tap = 0; tap < count;
         tap += kTapsAtOnce, first += kTapsAtOnce * source_.stride[kAxis]) {
      Sums<kChannels> part;
      if constexpr (kAxis == kX) {
        Floats group[kGroup];
        HWY_UNROLL(4)
        for (int k = 0; k < kGroup; ++k) group[k] = weights[tap + k];
        part = sum_group<T, kChannels>(first, offsets, group);
      } else {
        part = sum_along<kAxis + 1>(first, offsets);
      }
      HWY_UNROLL(4)
      for (int c = 0; c < kChannels; ++c)
        sums.of[c] =
            hn::Add(sums.of[c], kAxis == kX ? part.of[c] : weighted<T>(part.of[c], weights[tap]));
    }
    return sums;
  }

  View source_;
  Weights<float> weights_[3];
};

template <class T, int kChannels, int kGroup>
void interpolate_in_groups(const Warp& warp, const View& source, const View& out) {
  const bool plain = warp.taps(kZ).count == 1 && is_simple(warp, kY) && is_simple(warp, kX);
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
  if (std::ranges::all_of(kAxes, [&](int a) { return warp.taps(a).count == 1; })) {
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
