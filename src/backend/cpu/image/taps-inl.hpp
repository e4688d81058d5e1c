// The weights and weighted sums of a resampling filter's taps, with one output pixel in each lane.
// Highway compiles this once for each instruction set.
//
// A pixel's taps along x lie side by side in the source. Loading 16 bytes of them for each lane and
// transposing is several times as fast as gathering them word by word.

#if defined(TILEWISE_TAPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_TAPS_INL
#undef TILEWISE_TAPS_INL
#else
#define TILEWISE_TAPS_INL
#endif

#include "backend/cpu/image/aligned_vector.hpp"
#include "backend/cpu/image/samples-inl.hpp"
#include "image_ops/warp.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

#include "backend/common/simd/portable_math-inl.hpp"
// After that, which it uses.
#include "backend/common/simd/filters-inl.hpp"

/// Whether a warp is plain: linear or cubic within one plane, with no antialiasing.
inline bool is_plain(const Warp& warp) {
  const Index taps = warp.interpolation == Interpolation::cubic ? 4 : 2;
  return warp.taps(kZ).count == 1 && warp.taps(kY).count == taps && warp.taps(kX).count == taps;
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
  AlignedVector<Real> values_;  // [tap][lane]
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
  static HWY_INLINE Sums all(float value) {
    Sums sums;
    HWY_UNROLL(4)
    for (int c = 0; c < kChannels; ++c) sums.of[c] = splat(value);
    return sums;
  }

  template <class T>
  HWY_INLINE void add_weighted(const Sums& part, Floats weight) {
    HWY_UNROLL(4)
    for (int c = 0; c < kChannels; ++c) of[c] = hn::Add(of[c], weighted<T>(part.of[c], weight));
  }

  // Writes the channels from `first` on, of up to `count` pixels that have `channels`.
  template <class T>
  HWY_INLINE void store(T* pixels, int first, int channels, Index count) const {
    if constexpr (kChannels < 4) {
      store_pixels(of, pixels, kChannels, count);
    } else {
      for (int c = 0; c < std::min(kChannels, channels - first); ++c)
        store_strided(of[c], pixels + first + c, channels, count);
    }
  }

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

// Adds all taps along x to `start`, kGroup at a time. `weights` is laid out as in Weights.
template <class T, int kChannels, int kGroup>
HWY_INLINE Sums<kChannels> sum_row(const std::byte* first, Index pixel_bytes,
                                   const int32_t* offsets, const float* weights, Index taps,
                                   float start) {
  auto sums = Sums<kChannels>::all(start);
  for (Index tap = 0; tap < (kGroup == 2 ? 2 : taps); tap += kGroup) {
    Floats group[kGroup];
    HWY_UNROLL(4)
    for (int k = 0; k < kGroup; ++k) group[k] = hn::LoadU(kFloat, weights + (tap + k) * kLanes);
    const auto part = sum_group<T, kChannels>(first + tap * pixel_bytes, offsets, group);
    HWY_UNROLL(4)
    for (int c = 0; c < kChannels; ++c) sums.of[c] = hn::Add(sums.of[c], part.of[c]);
  }
  return sums;
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
