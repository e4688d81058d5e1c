#include "backend/cpu/conv/wgrad/microkernels.hpp"

#include "platform/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/wgrad/microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/conv/tile_transform-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace filters;

constexpr Index kRowGrain = 4;
// With three vectors, these sums and their operands fill the register file.
constexpr Index kPanelRows = std::max(kLanes / 2, kRowGrain);
// A panel stays in the L1 cache if that has this many bytes for each of its slots.
constexpr Index kCacheBytesPerSlot = 512;

Index target_lanes() { return kLanes; }

void pack_pixels(const float* from, Index stride, Index count, Index values, float* to,
                 Index vector_stride) {
  for (Index c = 0; c < values; c += kLanes, to += vector_stride) {
    const Index left = values - c;
    for (Index i = 0; i < count; ++i)
      hn::Store(load_up_to(from + i * stride + c, left), kFloat, to + i * kLanes);
  }
}

template <bool kIsTile>
void to_points(fast_conv::Transform conv_transform, const View& view, const Point& corner,
               float* to, const Operand& operand) {
  (conv_transform == fast_conv::Transform::f2x3
       ? TileTransform<WinogradTransform<4, 2>, kIsTile>::transform
       : TileTransform<WinogradTransform<6, 4>, kIsTile>::transform)(
      view, corner, {to, operand.point_stride, operand.vector_stride});
}

void transform_square(bool is_tile, fast_conv::Transform conv_transform, const View& view,
                      const Point& corner, float* to, const Operand& operand) {
  (is_tile ? to_points<true> : to_points<false>)(conv_transform, view, corner, to, operand);
}

// Some vectors of the first operand, times some lanes of one vector of the second.
struct Cell {
  const float* first;
  Index first_stride;
  const float* second;
  Index slots;
  float* sums;
  Index sums_stride;
};

template <Index kRows, Index kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_cell(const Cell& cell) {
  const auto each = [](auto visit) HWY_ATTR {
    HWY_UNROLL(16)
    for (Index r = 0; r < kRows; ++r) {
      HWY_UNROLL(3)
      for (Index v = 0; v < kVectors; ++v) visit(r, v);
    }
  };
  const auto place = [&](Index r, Index v) {
    return cell.sums + v * cell.sums_stride + r * kLanes;
  };
  Floats sums[kRows][kVectors];
  each([&](Index r, Index v) HWY_ATTR {
    __builtin_prefetch(place(r, v), 1);
    sums[r][v] = hn::Zero(kFloat);
  });
  const float* first = cell.first;
  const float* second = cell.second;
  const Index stride = cell.first_stride;
  HWY_UNROLL(2)
  for (Index slot = cell.slots; slot > 0; --slot, first += kLanes, second += kLanes) {
    each([&](Index r, Index v) HWY_ATTR {
      sums[r][v] = hn::MulAdd(splat(second[r]), hn::Load(kFloat, first + v * stride), sums[r][v]);
    });
  }
  each([&](Index r, Index v) HWY_ATTR {
    hn::Store(hn::Add(sums[r][v], hn::Load(kFloat, place(r, v))), kFloat, place(r, v));
  });
}

// Covers `rows` lanes with blocks of at most kRows.
template <Index kRows, Index kVectors>
void multiply_rows(Cell cell, Index rows) {
  for (; rows > kRows - kRowGrain; rows -= kRows, cell.second += kRows, cell.sums += kRows * kLanes)
    multiply_cell<kRows, kVectors>(cell);
  if constexpr (kRows > kRowGrain) multiply_rows<kRows - kRowGrain, kVectors>(cell, rows);
}

void multiply_operands(const Product& product, Index point, Interval vectors) {
  constexpr std::array kByWidth = {multiply_rows<kLanes, 1>, multiply_rows<kPanelRows, 2>,
                                   multiply_rows<kPanelRows, 3>};
  const auto& [first, second, used_lanes, slots, sums] = product;
  const Index sums_stride = second.vectors * kLanes * kLanes;
  const Index panels = ceil_div(vectors.size(), kPanelVectors);
  const Index parts = ceil_div(slots, cache_sizes().l1 / kCacheBytesPerSlot);
  for (Index panel = 0; panel < panels; ++panel) {
    const Index begin = vectors.begin + vectors.size() * panel / panels;
    const Index end = vectors.begin + vectors.size() * (panel + 1) / panels;
    for (Index part = 0; part < parts; ++part) {
      const Interval taken = {slots * part / parts, slots * (part + 1) / parts};
      for (Index v = 0; v < second.vectors; ++v) {
        kByWidth[end - begin - 1](
            {first.at(point, begin) + taken.begin * kLanes, first.vector_stride,
             second.at(point, v) + taken.begin * kLanes, taken.size(),
             sums + (point * first.vectors + begin) * sums_stride + v * kLanes * kLanes,
             sums_stride},
            used_lanes[v]);
      }
    }
  }
}

void multiply_lanes(const float* first, Index first_stride, const float* second,
                    Index second_stride, Index count, Index channels, float* sums) {
  for (Index c = 0; c < channels; c += kLanes) {
    const Index left = channels - c;
    const auto add = [&](Index i, Floats sum) HWY_ATTR {
      return hn::MulAdd(load_up_to(first + i * first_stride + c, left),
                        load_up_to(second + i * second_stride + c, left), sum);
    };
    Floats even = splat(0);
    Floats odd = splat(0);
    for (Index i = 0; i + 1 < count; i += 2) {
      even = add(i, even);
      odd = add(i + 1, odd);
    }
    if (count % 2 != 0) even = add(count - 1, even);
    store_up_to(hn::Add(hn::Add(even, odd), load_up_to(sums + c, left)), sums + c, left);
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_lanes);
HWY_EXPORT(pack_pixels);
HWY_EXPORT(transform_square);
HWY_EXPORT(multiply_operands);
HWY_EXPORT(multiply_lanes);

Index filters::lanes() { return HWY_DYNAMIC_DISPATCH(target_lanes)(); }

void filters::pack(const float* from, Index stride, Index count, Index values, float* to,
                   Index vector_stride) {
  HWY_DYNAMIC_DISPATCH(pack_pixels)(from, stride, count, values, to, vector_stride);
}

void filters::tile_to_points(fast_conv::Transform conv_transform, const View& view,
                             const Point& corner, float* to, const Operand& operand) {
  HWY_DYNAMIC_DISPATCH(transform_square)(true, conv_transform, view, corner, to, operand);
}

void filters::patch_to_points(fast_conv::Transform conv_transform, const View& view,
                              const Point& corner, float* to, const Operand& operand) {
  HWY_DYNAMIC_DISPATCH(transform_square)(false, conv_transform, view, corner, to, operand);
}

void filters::add_products(const Product& product, Index point, Interval vectors) {
  HWY_DYNAMIC_DISPATCH(multiply_operands)(product, point, vectors);
}

void filters::add_depthwise(const float* first, Index first_stride, const float* second,
                            Index second_stride, Index count, Index channels, float* sums) {
  HWY_DYNAMIC_DISPATCH(multiply_lanes)(first, first_stride, second, second_stride, count, channels,
                                       sums);
}

}  // namespace tilewise::cpu
#endif
