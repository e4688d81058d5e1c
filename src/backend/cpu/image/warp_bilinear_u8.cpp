// One 8-byte load holds a pixel and its right neighbour. A shuffle pairs their samples, in four
// 16-bit lanes a pixel whatever the channel count. A blend is written as the middle of a pair plus
// its half difference times 2 f - 1, because that factor is the position's low 16 bits with the top
// one flipped, and so costs one addition.

#include <cmath>
#include <cstring>

#include "backend/common/fixed_point.hpp"
#include "backend/cpu/image/pixel_kernels.hpp"
#include "backend/cpu/image/prefetcher.hpp"
#include "base/grid.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/warp_bilinear_u8.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using fixed_point::kCell;
using fixed_point::kFractionBits;
using fixed_point::to_fixed;

constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<uint8_t> kU8;
constexpr Index kLanes = hn::MaxLanes(kI32);  // The pixels of one turn, which fill two vectors.
using I32 = hn::Vec<decltype(kI32)>;
using I16 = hn::Vec<decltype(kI16)>;
using Bytes = hn::Vec<decltype(kU8)>;

// Each 16 bytes serve four output pixels: the first two in one vector, and the others in the next.
// This is the pixel, within a turn, that has the i-th 8 bytes of one of those vectors.
constexpr Index pixel_at(int vector, Index i) { return i / 2 * 4 + vector * 2 + i % 2; }

// A shuffle within each 16 bytes. `source(i)` gives the origin of byte i, or -1 for zero.
template <class Source>
Bytes make_shuffle(Source source) {
  HWY_ALIGN uint8_t table[16];
  for (int i = 0; i < 16; ++i) table[i] = source(i) < 0 ? 0x80 : static_cast<uint8_t>(source(i));
  return hn::LoadDup128(kU8, table);
}

struct Shuffles {
  explicit Shuffles(int channels) {
    pair = make_shuffle([&](int i) {
      const int channel = i % 8 / 2;
      return channel < channels ? i / 8 * 8 + i % 2 * channels + channel : -1;
    });
    for (int vector = 0; vector < 2; ++vector) {
      pack[vector] = make_shuffle([&](int i) {
        const int pixel = i / channels - 2 * vector;
        return pixel == 0 || pixel == 1 ? pixel * 8 + i % channels * 2 + 1 : -1;
      });
    }
    // Four pixels fill one 32-bit lane for each channel. Spare lanes may take any that exists.
    int32_t lanes[kLanes];
    for (int i = 0; i < kLanes; ++i) lanes[i] = (i / channels * 4 + i % channels) % int{kLanes};
    join = hn::LoadU(kI32, lanes);
  }

  Bytes pair;     // Puts each sample beside its right neighbour's.
  Bytes pack[2];  // Takes the high bytes of the results.
  I32 join;       // Closes the gaps that this leaves at the end of each 16 bytes.
};

// Plain loads are faster than gathers. As doubles, the bytes go straight to vector registers.
template <class D>
HWY_INLINE hn::Vec<D> load_neighbours(D d, const std::byte* row, const int32_t* offsets) {
  if constexpr (hn::MaxLanes(D()) == 2) {
    const auto one = [&](int i) {
      double bytes = 0;
      std::memcpy(&bytes, row + offsets[i], sizeof bytes);
      return bytes;
    };
    return hn::Dup128VecFromValues(d, one(0), one(1));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_neighbours(half, row, offsets + hn::MaxLanes(d)),
                       load_neighbours(half, row, offsets));
  }
}

// 128 times the value between the two samples of each pair.
HWY_INLINE I16 blend_row(Bytes pair, const std::byte* row, const int32_t* offsets, I16 offset_q15) {
  constexpr hn::ScalableTag<int8_t> kI8;
  const Bytes loaded = hn::BitCast(kU8, load_neighbours(hn::ScalableTag<double>(), row, offsets));
  const Bytes pairs = hn::TableLookupBytesOr0(loaded, pair);
  const auto rising = hn::OddEven(hn::Set(kI8, 64), hn::Set(kI8, -64));
  return hn::Add(hn::SatWidenMulPairwiseAdd(kI16, pairs, hn::Set(kI8, 64)),
                 hn::MulFixedPoint15(hn::SatWidenMulPairwiseAdd(kI16, pairs, rising), offset_q15));
}

// The high bytes are the rounded values between the two rows. The sums wrap, as unsigned ones.
HWY_INLINE Bytes blend_rows(I16 upper, I16 lower, I16 offset_q15) {
  const I16 middle = hn::Add(hn::Add(upper, lower), hn::Set(kI16, 128));
  return hn::BitCast(kU8, hn::Add(middle, hn::MulFixedPoint15(hn::Sub(lower, upper), offset_q15)));
}

// Positions along one source axis, for the columns of one cell that the output has.
class CellPositions {
 public:
  CellPositions(const Warp& warp, int axis, const View& source, Index cell, Interval columns)
      : map_(warp.to_source),
        axis_(axis),
        cell_start_(map_.rows[axis][kX] * static_cast<double>(cell)),
        origin_(source.box[axis].begin) {
    for (Index i = 0; i < kCell; ++i) {
      // Spare lanes repeat the last column, so that they read inside the source too.
      const Index column = std::min(columns.begin + i, columns.end - 1) - cell;
      column_offsets_[i] = to_fixed(map_.rows[axis][kX] * static_cast<double>(column));
    }
    int16_t* offset_q15 = offsets_q15_;
    for (Index first = 0; first < kCell; first += kLanes) {
      for (Index i = 0; i < kLanes; ++i) {
        const int32_t offset =
            column_offsets_[first + pixel_at(static_cast<int>(2 * i / kLanes), i % (kLanes / 2))];
        offset_q15 = std::fill_n(offset_q15, 4, static_cast<int16_t>(offset ^ 0x8000));
      }
    }
  }

  int32_t row_start(Index z, Index y) const {
    const double position = map_.row_start(axis_, z, y) + cell_start_;
    const double whole = std::floor(position);
    const auto pixel = static_cast<int32_t>(static_cast<Index>(whole) - origin_);
    return pixel * (1 << kFractionBits) + to_fixed(position - whole);
  }

  HWY_INLINE I32 pixels(int32_t start, Index first) const {
    return hn::ShiftRight<kFractionBits>(
        hn::Add(hn::Set(kI32, start), hn::Load(kI32, column_offsets_ + first)));
  }
  // 2 f - 1, where f is the position's fraction.
  HWY_INLINE I16 leans(int32_t start, Index first, int vector) const {
    return hn::Add(hn::Set(kI16, static_cast<int16_t>(start)),
                   hn::Load(kI16, offsets_q15_ + 4 * first + 2 * kLanes * vector));
  }

 private:
  HWY_ALIGN int32_t column_offsets_[kCell];
  HWY_ALIGN int16_t offsets_q15_[4 * kCell];
  const Affine& map_;
  int axis_;
  double cell_start_;
  Index origin_;
};

// A row of a cell, located in the source.
struct Row {
  const std::byte* plane;
  int32_t x;
  int32_t y;
  HWY_ALIGN int32_t offsets[kCell];
};

// The columns of the output that lie in one cell.
class Cell {
 public:
  Cell(const Warp& warp, const View& source, const View& out, Index cell)
      : columns_(intersect({cell, cell + kCell}, out.box[kX])),
        xs_(warp, kX, source, cell, columns_),
        ys_(warp, kY, source, cell, columns_),
        map_(warp.to_source),
        source_(source),
        out_(out) {}

  HWY_INLINE void locate(Index z, Index y, Row& row) const {
    const auto plane = static_cast<Index>(std::floor(map_.row_start(kZ, z, y) + 0.5));
    row.plane = source_.row(plane, source_.box[kY].begin);
    const int32_t start_x = row.x = xs_.row_start(z, y);
    const int32_t start_y = row.y = ys_.row_start(z, y);
    const I32 row_bytes = hn::Set(kI32, static_cast<int32_t>(source_.stride[kY]));
    const I32 pixel_bytes = hn::Set(kI32, source_.channels);
    HWY_UNROLL(16)
    for (Index i = 0; i < kCell; i += kLanes) {
      hn::Store(hn::Add(hn::Mul(ys_.pixels(start_y, i), row_bytes),
                        hn::Mul(xs_.pixels(start_x, i), pixel_bytes)),
                kI32, row.offsets + i);
    }
  }

  HWY_INLINE void write(const Shuffles& shuffles, const Row& row, Index z, Index y) const {
    const std::byte* const upper = row.plane;
    const std::byte* const lower = upper + source_.stride[kY];
    const Bytes pair = shuffles.pair;
    const Bytes packs[2] = {shuffles.pack[0], shuffles.pack[1]};
    const auto join = hn::IndicesFromVec(kI32, shuffles.join);
    const auto sample = [&, start_x = row.x, start_y = row.y](Index first) HWY_ATTR {
      const auto half = [&](int vector) HWY_ATTR {
        const int32_t* offsets = row.offsets + first + pixel_at(vector, 0);
        const I16 offset_q15 = xs_.leans(start_x, first, vector);
        const Bytes values = blend_rows(blend_row(pair, upper, offsets, offset_q15),
                                        blend_row(pair, lower, offsets, offset_q15),
                                        ys_.leans(start_y, first, vector));
        return hn::TableLookupBytesOr0(values, packs[vector]);
      };
      const I32 blocks = hn::BitCast(kI32, hn::Or(half(0), half(1)));
      // A single block has no gap to close.
      return hn::BitCast(kU8, kLanes > 4 ? hn::TableLookupLanes(blocks, join) : blocks);
    };

    const Index channels = source_.channels;
    const Index count = columns_.size();
    auto* to = out_.at<uint8_t>(z, y, columns_.begin);
    // Vectors may be stored whole where their excess lands on pixels that are still to be written.
    const Index room = (out_.box[kX].end - columns_.begin) * channels - (4 - channels) * kLanes;
    const Index in_whole_turns = std::min(count, room / (kLanes * channels) * kLanes);
    Index i = 0;
    for (; i < in_whole_turns; i += kLanes, to += kLanes * channels) hn::StoreU(sample(i), kU8, to);
    for (; i < count; i += kLanes, to += kLanes * channels)
      hn::StoreN(sample(i), kU8, to, std::min(kLanes, count - i) * channels);
  }

  Interval columns() const { return columns_; }

 private:
  Interval columns_;
  CellPositions xs_;
  CellPositions ys_;
  Affine map_;
  View source_;  // Copies cannot alias the output.
  View out_;
};

HWY_FLATTEN void bilinear_u8(const Warp& warp, const View& source, const View& out) {
  const Shuffles shuffles(source.channels);
  const Prefetcher prefetcher(warp, source, out);
  const auto [top, bottom] = out.box[kY];
  for (Index x = floor_div(out.box[kX].begin, kCell) * kCell; x < out.box[kX].end; x += kCell) {
    const Cell cell(warp, source, out, x);
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      // A row is located before the one above it is written, so that its loads need not wait.
      Row rows[2];
      cell.locate(z, top, rows[top & 1]);
      for (Index y = top; y < bottom; ++y) {
        if (y + 1 < bottom) cell.locate(z, y + 1, rows[~y & 1]);
        const Row& row = rows[y & 1];
        prefetcher.prefetch(y, row.plane, std::span(row.offsets, cell.columns().size()),
                            out.at(z, y, cell.columns().begin));
        cell.write(shuffles, row, z, y);
      }
    }
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(bilinear_u8);

void warp_bilinear_u8(const Warp& warp, const View& source, const View& out) {
  // Positions count from the source's corner, so each block gets the small part that it needs.
  constexpr Index kLongestSide = Index{1} << 14;
  const View part = source.crop(warp.source_box(out.box));
  if (std::ranges::max(part.box.extent()) <= kLongestSide) {
    return HWY_DYNAMIC_DISPATCH(bilinear_u8)(warp, part, out);
  }
  for (const Box& half : halves(out.box)) warp_bilinear_u8(warp, part, out.crop(half));
}

}  // namespace tilewise::cpu
#endif
