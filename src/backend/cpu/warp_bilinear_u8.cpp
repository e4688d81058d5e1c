// Positions are 16.16 fixed point. Each is the sum of a position computed afresh at every 64th
// column of the whole image, and an entry of a table for the columns between, so errors do not add
// up and no box boundary changes them. Weights have 15 bits.
//
// One 8-byte load holds a pixel and its right neighbour. Byte shuffles spread them to four 16-bit
// lanes a pixel, whatever the channel count.

#include <cmath>
#include <cstring>

#include "backend/cpu/pixel_kernels.hpp"
#include "core/grid.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/warp_bilinear_u8.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr Index kCell = 64;
constexpr int kFractionBits = 16;
constexpr int kGuardBits = 7;  // Kept below the 8 bits of a sample while blending.

constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<uint8_t> kU8;
constexpr Index kLanes = hn::MaxLanes(kI32);
using I32 = hn::Vec<decltype(kI32)>;
using I16 = hn::Vec<decltype(kI16)>;
using Bytes = hn::Vec<decltype(kU8)>;

// A shuffle within each 16 bytes. `source(i)` gives the origin of byte i, or -1 for zero.
template <class Source>
Bytes make_shuffle(Source source) {
  HWY_ALIGN uint8_t table[16];
  for (int i = 0; i < 16; ++i) table[i] = source(i) < 0 ? 0x80 : static_cast<uint8_t>(source(i));
  return hn::LoadDup128(kU8, table);
}

template <class V>
HWY_INLINE I16 shuffle(V v, Bytes table) {
  return hn::BitCast(kI16, hn::TableLookupBytesOr0(hn::BitCast(kU8, v), table));
}

// Each 16 bytes of a vector serve four output pixels, as two pairs.
struct Shuffles {
  explicit Shuffles(int channels) {
    for (int side = 0; side < 2; ++side) {
      spread[side] = make_shuffle([&](int i) {
        const int channel = i % 8 / 2;
        return i % 2 == 0 && channel < channels ? i / 8 * 8 + side * channels + channel : -1;
      });
      weight[side] = make_shuffle([&](int i) { return (2 * side + i / 8) * 4 + i % 2; });
      pack[side] = make_shuffle([&](int i) {
        const int pixel = i / channels - 2 * side;
        return pixel == 0 || pixel == 1 ? pixel * 8 + i % channels * 2 : -1;
      });
    }
    for (int i = 0; i < kLanes; ++i) close_gaps[i] = (i / channels * 4 + i % channels) % kLanes;
  }

  Bytes spread[2];  // The left and the right source pixel.
  Bytes weight[2];  // The fractions of the first and the second pair.
  Bytes pack[2];    // The results of the first and the second pair.
  int32_t close_gaps[kLanes];
};

HWY_INLINE I16 blend(I16 from, I16 to, I16 weight) {
  return hn::Add(from, hn::MulFixedPoint15(hn::Sub(to, from), weight));
}

// The source bytes for one row of a cell. Plain loads fetch them faster than vector gathers do.
struct Neighbours {
  HWY_ALIGN uint64_t bytes[2][2][kCell / 2];  // [upper or lower row][first or second pair][pixel]

  HWY_INLINE void fetch(const std::byte* plane, Index row_stride, const uint32_t* offsets,
                        Index count) {
    const std::byte* const rows[2] = {plane, plane + row_stride};
    for (Index four = 0; 4 * four < count; ++four, offsets += 4) {
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i) {
        const uint32_t offset = offsets[i];
        std::memcpy(&bytes[0][i / 2][2 * four + i % 2], rows[0] + offset, sizeof(uint64_t));
        std::memcpy(&bytes[1][i / 2][2 * four + i % 2], rows[1] + offset, sizeof(uint64_t));
      }
    }
  }
};

HWY_INLINE I16 blend_row(const Shuffles& shuffles, const uint64_t* bytes, I16 weight) {
  const Bytes both = hn::Load(kU8, reinterpret_cast<const uint8_t*>(bytes));
  return blend(hn::ShiftLeft<kGuardBits>(shuffle(both, shuffles.spread[0])),
               hn::ShiftLeft<kGuardBits>(shuffle(both, shuffles.spread[1])), weight);
}

HWY_INLINE I32 offsets_of(const View& source, I32 x, I32 y) {
  return hn::Add(
      hn::Mul(hn::ShiftRight<kFractionBits>(y), hn::Set(kI32, static_cast<int>(source.stride[kY]))),
      hn::Mul(hn::ShiftRight<kFractionBits>(x), hn::Set(kI32, source.channels)));
}

// The output pixels from `first` on, at positions (x, y), packed at the vector's start.
HWY_INLINE Bytes sample(const Shuffles& shuffles, const Neighbours& near, Index first, I32 x,
                        I32 y) {
  const I32 fraction_x = hn::And(hn::ShiftRight<1>(x), hn::Set(kI32, 0x7FFF));
  const I32 fraction_y = hn::And(hn::ShiftRight<1>(y), hn::Set(kI32, 0x7FFF));
  const auto blend_pair = [&](int pair) HWY_ATTR {
    const I16 weight_x = shuffle(fraction_x, shuffles.weight[pair]);
    const I16 value = blend(blend_row(shuffles, near.bytes[0][pair] + (first >> 1), weight_x),
                            blend_row(shuffles, near.bytes[1][pair] + (first >> 1), weight_x),
                            shuffle(fraction_y, shuffles.weight[pair]));
    const I16 half = hn::Set(kI16, 1 << (kGuardBits - 1));
    return shuffle(hn::ShiftRight<kGuardBits>(hn::Add(value, half)), shuffles.pack[pair]);
  };
  const I16 packed = hn::Or(blend_pair(0), blend_pair(1));
  return hn::BitCast(kU8, hn::TableLookupLanes(hn::BitCast(kI32, packed),
                                               hn::SetTableIndices(kI32, shuffles.close_gaps)));
}

int32_t to_fixed(double position) {
  return static_cast<int32_t>(std::floor(position * (1 << kFractionBits) + 0.5));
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
      steps_[i] = to_fixed(map_.rows[axis][kX] * static_cast<double>(column));
    }
  }

  I32 row_start(Index z, Index y) const {
    const double position = map_.row_start(axis_, z, y) + cell_start_;
    const double whole = std::floor(position);
    const auto pixel = static_cast<int32_t>(static_cast<Index>(whole) - origin_);
    return hn::Set(kI32, pixel * (1 << kFractionBits) + to_fixed(position - whole));
  }
  I32 steps(Index i) const { return hn::Load(kI32, steps_ + i); }

 private:
  HWY_ALIGN int32_t steps_[kCell];
  const Affine& map_;
  int axis_;
  double cell_start_;
  Index origin_;
};

void bilinear_u8(const Warp& warp, const View& given_source, const View& out) {
  const View source = given_source;  // A copy cannot alias the output, so it stays in registers.
  const Shuffles shuffles(source.channels);
  const Interval all_columns = out.box[kX];
  HWY_ALIGN int32_t offsets[kCell];
  Neighbours near;
  for (Index cell = floor_div(all_columns.begin, kCell) * kCell; cell < all_columns.end;
       cell += kCell) {
    const Interval columns = intersect({cell, cell + kCell}, all_columns);
    const CellPositions xs(warp, kX, source, cell, columns);
    const CellPositions ys(warp, kY, source, cell, columns);
    const Index count = columns.size();
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      for (Index y = out.box[kY].begin; y < out.box[kY].end; ++y) {
        const auto source_z =
            static_cast<Index>(std::floor(warp.to_source.row_start(kZ, z, y) + 0.5));
        const std::byte* plane = source.row(source_z, source.box[kY].begin);
        const I32 start_x = xs.row_start(z, y);
        const I32 start_y = ys.row_start(z, y);
        for (Index i = 0; i < count; i += kLanes) {
          hn::Store(
              offsets_of(source, hn::Add(start_x, xs.steps(i)), hn::Add(start_y, ys.steps(i))),
              kI32, offsets + i);
        }
        near.fetch(plane, source.stride[kY], reinterpret_cast<const uint32_t*>(offsets),
                   round_up(count, kLanes));
        auto* to = out.at<uint8_t>(z, y, columns.begin);
        for (Index i = 0; i < count; i += kLanes) {
          const Bytes pixels = sample(shuffles, near, i, hn::Add(start_x, xs.steps(i)),
                                      hn::Add(start_y, ys.steps(i)));
          if ((all_columns.end - columns.begin - i) * source.channels >= 4 * kLanes) {
            hn::StoreU(pixels, kU8, to + i * source.channels);  // The excess is overwritten later.
          } else {
            hn::StoreN(pixels, kU8, to + i * source.channels,
                       std::min(kLanes, count - i) * source.channels);
          }
        }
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

bool suits_bilinear_u8(const Warp& warp, const View& source) {
  constexpr double kLongestStep = 16;  // Keeps a cell's positions within 16 bits.
  const auto& rows = warp.to_source.rows;
  return warp.detour.empty() && source.dtype == DType::u8 && source.channels <= 4 && warp.taps(kZ).count == 1 &&
         warp.taps(kY).count == 2 && warp.taps(kX).count == 2 && rows[kZ][kX] == 0 &&
         std::abs(rows[kY][kX]) <= kLongestStep && std::abs(rows[kX][kX]) <= kLongestStep;
}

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
