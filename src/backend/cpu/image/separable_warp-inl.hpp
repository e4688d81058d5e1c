// Warps that `Warp::is_separable`: resizes, flips and shifts. All rows have the same taps along x,
// so those are found once, and each source row is filtered once. The results have the same bits as
// those of the general warp. Highway compiles this once for each instruction set.

#if defined(TILEWISE_SEPARABLE_WARP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_SEPARABLE_WARP_INL
#undef TILEWISE_SEPARABLE_WARP_INL
#else
#define TILEWISE_SEPARABLE_WARP_INL
#endif

#include <cstring>
#include <numeric>
#include <utility>

#include "backend/cpu/image/prefetcher.hpp"
#include "backend/cpu/image/taps-inl.hpp"
#include "base/bytes.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// Where an output index falls along one axis of the source.
struct FirstTap {
  Index index;     ///< Counted from the start of the source.
  Index offset;    ///< The same, in bytes.
  float distance;  ///< From the position to the tap.
};

/// Maps output indices to their first taps, one axis at a time.
class AxisLocator {
 public:
  AxisLocator(const Warp& warp, const View& source)
      : map_(warp.to_source), source_(source), taps_{warp.taps(kZ), warp.taps(kY), warp.taps(kX)} {}

  FirstTap operator()(int axis, Index at) const {
    const auto& row = map_.rows[axis];
    const double position = row[axis] * static_cast<double>(at) + row[Affine::kShift];
    const double first = std::floor(position + taps_[axis].offset);
    const Index index = static_cast<Index>(first) - source_.box[axis].begin;
    return {index, index * source_.stride[axis], static_cast<float>(first - position)};
  }

 private:
  Affine map_;
  View source_;
  std::array<Warp::Taps, 3> taps_;
};

/// Copies the pixels at given offsets in a row, as many at a time as one byte shuffle can move.
class RowPicker {
 public:
  static constexpr Index kMostPixels = 512;

  RowPicker(const AxisLocator& locate, Interval columns, Index pixel_bytes)
      : bytes_(pixel_bytes), count_(columns.size()) {
    for (Index i = 0; i < count_; ++i)
      offsets_[i] = static_cast<int32_t>(locate(kX, columns.begin + i).offset);
    // A shuffle writes a whole block, so the row's last pixels are copied singly.
    while (bytes_ <= kBlock && (count_ - shuffled_) * bytes_ >= kBlock) add_shuffle();
  }

  void prefetch(const std::byte* row) const {
    const auto [first, last] = std::minmax(offsets_[0], offsets_[count_ - 1]);
    if (last - first > count_ * kCacheLine) return;  // Most of those lines are not read.
    prefetch_bytes(row + first, last - first + bytes_);
  }

  void pick(const std::byte* row, std::byte* out) const {
    const hn::Full128<uint8_t> block;
    for (const Shuffle& shuffle : std::span(shuffles_, shuffle_count_)) {
      const auto from = hn::LoadU(block, reinterpret_cast<const uint8_t*>(row + shuffle.from));
      hn::StoreU(hn::TableLookupBytes(from, hn::LoadU(block, shuffle.order)), block,
                 reinterpret_cast<uint8_t*>(out + shuffle.to));
    }
    for (Index i = shuffled_; i < count_; ++i)
      std::memcpy(out + i * bytes_, row + offsets_[i], bytes_);
  }

 private:
  static constexpr Index kBlock = 16;

  struct Shuffle {
    int32_t from;
    int32_t to;
    uint8_t order[kBlock];
  };

  void add_shuffle() {
    const int32_t* const offsets = offsets_ + shuffled_;
    Index count = 1;  // The offsets only rise or only fall.
    while ((count + 1) * bytes_ <= kBlock &&
           std::abs(offsets[count] - offsets[0]) + bytes_ <= kBlock)
      ++count;
    Shuffle& shuffle = shuffles_[shuffle_count_++];
    shuffle = {std::min(offsets[0], offsets[count - 1]), static_cast<int32_t>(shuffled_ * bytes_)};
    for (Index i = 0; i < count; ++i)
      std::iota(shuffle.order + i * bytes_, shuffle.order + (i + 1) * bytes_,
                offsets[i] - shuffle.from);
    shuffled_ += count;
  }

  Index bytes_;
  Index count_;
  Index shuffled_ = 0;  // The pixels that the shuffles cover.
  size_t shuffle_count_ = 0;
  int32_t offsets_[kMostPixels];
  Shuffle shuffles_[kMostPixels];
};

/// A separable warp with one tap.
inline void pick_separably(const Warp& warp, const View& source, const View& out) {
  const AxisLocator locate(warp, source);
  for (Index x = out.box[kX].begin; x < out.box[kX].end; x += RowPicker::kMostPixels) {
    const Interval columns = {x, std::min(x + RowPicker::kMostPixels, out.box[kX].end)};
    const RowPicker picker(locate, columns, out.pixel_bytes());
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      const std::byte* const plane = source.data + locate(kZ, z).offset;
      for (Index y = out.box[kY].begin; y < out.box[kY].end; ++y) {
        if (y + kRowsAhead < out.box[kY].end)
          picker.prefetch(plane + locate(kY, y + kRowsAhead).offset);
        prefetch_below(out, {z, y, x}, columns.size());
        picker.pick(plane + locate(kY, y).offset, out.at(z, y, x));
      }
    }
  }
}

/// A separable warp with any filter. It works on vertical strips of the output. Source rows are
/// filtered along x into a ring buffer, and an output row is a weighted sum of the ring's rows.
/// kChannels and kGroup are as in `sum_row`.
template <class T, int kChannels, int kGroup>
class SeparableWarp {
 public:
  /// Returns the vectors of pixels in the widest strip that fits the workspace. Returns 0 if none
  /// does, if the warp is not separable, or if it skips source rows and so reuses none.
  static Index widest_strip(const Warp& warp, const View& out) {
    const double y_step = std::abs(warp.to_source.rows[kY][kY]);
    if (!warp.is_separable() || y_step > static_cast<double>(warp.taps(kY).count)) return 0;
    const Index floats = weights_per_vector(warp) + ring_rows(warp) * floats_per_vector(out);
    return std::min(kWorkspaceFloats / floats, kMostVectors);
  }

  SeparableWarp(const Warp& warp, const View& source, Index vectors)
      : warp_(warp),
        source_(source),
        locate_(warp, source),
        vectors_(vectors),
        start_(kGroup > 1 && is_plain(warp) ? -0.0F : 0.0F),
        weights_{{warp, kZ}, {warp, kY}, {warp, kX}},
        ring_(workspace_ + vectors * weights_per_vector(warp)),
        held_(ring_rows(warp)),
        rows_(ring_rows(warp)) {}

  void write(const View& out) {
    for (Index x = out.box[kX].begin; x < out.box[kX].end; x += vectors_ * kLanes) {
      set_columns({x, std::min(x + vectors_ * kLanes, out.box[kX].end)});
      for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
        const FirstTap plane = weigh(kZ, z);
        std::ranges::fill(held_, -1);
        for (Index y = out.box[kY].begin; y < out.box[kY].end; ++y) {
          filter_rows(plane, weigh(kY, y));
          prefetch_below(out, {z, y, x}, count_);
          sum_rows(out.at<T>(z, y, x));
        }
      }
    }
  }

 private:
  static constexpr Index kWorkspaceFloats = 8 * kKiB;
  static constexpr Index kMostVectors = 256 / kLanes;

  static Index ring_rows(const Warp& warp) { return warp.taps(kZ).count * warp.taps(kY).count; }
  static Index weights_per_vector(const Warp& warp) {
    return round_up(warp.taps(kX).count, 4) * kLanes;
  }
  static Index floats_per_vector(const View& view) {
    return round_up(view.channels, kChannels) * kLanes;
  }

  FirstTap weigh(int axis, Index at) {
    const FirstTap first = locate_(axis, at);
    HWY_ALIGN float distances[kLanes];
    hn::Store(splat(first.distance), kFloat, distances);
    weights_[axis].weigh(distances);
    return first;
  }

  // Spare lanes repeat the last pixel.
  void set_columns(Interval columns) {
    count_ = columns.size();
    float* weights = workspace_;
    for (Index i = 0; i < count_; i += kLanes) {
      HWY_ALIGN float distances[kLanes];
      for (Index lane = 0; lane < kLanes; ++lane) {
        const FirstTap first = locate_(kX, columns.begin + std::min(i + lane, count_ - 1));
        offsets_[i + lane] = static_cast<int32_t>(first.offset);
        distances[lane] = first.distance;
      }
      weights_[kX].weigh(distances);
      weights = std::copy_n(weights_[kX].data(), weights_per_vector(warp_), weights);
    }
  }

  // Points `rows_` at the filtered rows of an output row's taps, and filters those not yet held.
  void filter_rows(const FirstTap& plane, const FirstTap& top) {
    const Index height = weights_[kY].count();
    for (Index k = 0; k < weights_[kZ].count(); ++k) {
      for (Index j = 0, place = top.index % height; j < height; ++j) {
        const Index slot = k * height + place;
        place = place + 1 == height ? 0 : place + 1;
        float* const row = ring_ + slot * vectors_ * floats_per_vector(source_);
        rows_[k * height + j] = row;
        if (std::exchange(held_[slot], top.index + j) == top.index + j) continue;
        filter_row(source_.data + plane.offset + k * source_.stride[kZ] + top.offset +
                       j * source_.stride[kY],
                   row);
      }
    }
  }

  void filter_row(const std::byte* from, float* to) const {
    const Index taps = weights_[kX].count();
    const auto [first, last] = std::minmax(offsets_[0], offsets_[count_ - 1]);
    prefetch_bytes(from + kRowsAhead * source_.stride[kY] + first,
                   last - first + taps * source_.stride[kX]);
    const int channels = kGroup > 1 ? kChannels : source_.channels;
    const float* weights = workspace_;
    for (Index i = 0; i < count_; i += kLanes, weights += round_up(taps, 4) * kLanes) {
      for (int c = 0; c < channels; c += kChannels, to += kChannels * kLanes) {
        const auto sums = sum_row<T, kChannels, kGroup>(from + c * sizeof(T), source_.stride[kX],
                                                        offsets_ + i, weights, taps, start_);
        HWY_UNROLL(4)
        for (int k = 0; k < kChannels; ++k) hn::StoreU(sums.of[k], kFloat, to + k * kLanes);
      }
    }
  }

  void sum_rows(T* out) const {
    const int channels = kGroup > 1 ? kChannels : source_.channels;
    const Index depth = weights_[kZ].count();
    const Index height = weights_[kY].count();
    for (Index i = 0, at = 0, count = count_; i < count; i += kLanes) {
      for (int c = 0; c < channels; c += kChannels, at += kChannels * kLanes) {
        auto sums = Sums<kChannels>::all(start_);
        const float* const* row = rows_.data();
        for (Index k = 0; k < depth; ++k) {
          auto plane = Sums<kChannels>::all(start_);
          for (Index j = 0; j < height; ++j, ++row) {
            Sums<kChannels> part;
            HWY_UNROLL(4)
            for (int n = 0; n < kChannels; ++n)
              part.of[n] = hn::LoadU(kFloat, *row + at + n * kLanes);
            plane.template add_weighted<T>(part, weights_[kY][j]);
          }
          sums.template add_weighted<T>(plane, weights_[kZ][k]);
        }
        sums.store(out + i * channels, c, channels, count - i);
      }
    }
  }

  HWY_ALIGN float workspace_[kWorkspaceFloats];  // The weights along x, and then the ring.
  int32_t offsets_[kMostVectors * kLanes];
  const Warp& warp_;
  View source_;
  AxisLocator locate_;
  Index vectors_;
  Index count_ = 0;  // The pixels across the strip.
  // `write_plain_run` adds its first term to nothing, which is the same as adding it to -0.
  float start_;
  Weights<float> weights_[3];
  float* ring_;
  std::vector<Index> held_;  // The source row in each of the ring's rows.
  std::vector<const float*> rows_;
};

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
