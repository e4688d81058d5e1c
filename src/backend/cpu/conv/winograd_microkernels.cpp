#include "backend/cpu/conv/winograd_microkernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/winograd_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/conv/tile_transform-inl.hpp"
#include "backend/cpu/gemm/microkernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace winograd;

constexpr Index kFloatBytes = sizeof(float);

// Returns the offset of a row's first vector, if each row has so many vectors.
HWY_INLINE Index packed_row_offset(Index row, Index vectors) {
  return row / kTileRows * vectors * kTileVector + row % kTileRows * kLanes;
}

void inputs_to_points(const Convolution& op, std::span<const View> inputs,
                      std::span<const Tile> tiles, const Block& block) {
  const auto to_points = with_transform(
      block.tiling.transform, []<class S>(S) HWY_ATTR { return &TileTransform<S>::transform; });
  for (const Tile& tile : tiles) {
    float* to = block.transformed[0] + packed_row_offset(tile.slot, block.in_vectors);
    for (Index tap = 0; tap < op.window[kZ].kernel; ++tap) {
      const Point corner = {op.window[kZ].input_index(tile.origin[kZ], tap),
                            tile.origin[kY] - op.window[kY].pad_begin,
                            tile.origin[kX] - op.window[kX].pad_begin};
      for (const View& part : inputs) {
        to_points(part.sample(tile.sample), corner, {to, block.transformed.stride, kTileVector});
        to += ceil_div(part.channels, kLanes) * kTileVector;
      }
    }
  }
}

struct PointSink {
  static constexpr Index kRowMultiple = 2;
  static constexpr bool kTakesAll = false;

  template <class Sums>
  HWY_INLINE void prefetch(Sums& sums, Interval rows, Index panel) const {
    for_each_sum(sums, [to = first_of(rows, panel)](Floats&, Index r, Index v)
                           HWY_ATTR { __builtin_prefetch(to + v * kTileVector + r * kLanes, 1); });
  }
  template <class Sums>
  HWY_INLINE void store(Sums& sums, Interval rows, Index panel) const {
    for_each_sum(sums, [to = first_of(rows, panel)](Floats sum, Index r, Index v)
                           HWY_ATTR { hn::Store(sum, kFloat, to + v * kTileVector + r * kLanes); });
  }
  float* first_of(Interval rows, Index panel) const {
    return products + rows.begin * vectors * kLanes + 2 * panel * kTileVector;
  }

  float* products;
  Index vectors;
};

void multiply_points(const Block& block, Index tiles, const gemm::Matrix& first, Interval panels) {
  constexpr Index kRowsAtOnce = 16 * kTileRows;
  const gemm::Shape& shape = first.shape();
  const Index matrix_floats = shape.floats();
  gemm::RowScales scales[kRowsAtOnce / kTileRows];
  for (Index point = 0; point < block.tiling.plane_points(); ++point) {
    const gemm::Matrix matrix(shape, first.panel(0) + point * matrix_floats);
    for (Index begin = 0; begin < tiles; begin += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, tiles - begin);
      float* rows = block.transformed[point] + begin * block.in_vectors * kLanes;
      for (Index row = 0; row < count && shape.arithmetic != gemm::Arithmetic::fp32;
           row += kTileRows) {
        matrix.convert_tile(rows + row * block.in_vectors * kLanes,
                            std::min(kTileRows, count - row), scales[row / kTileRows]);
      }
      multiply(
          matrix, {rows, count, scales}, panels, matrix.panel(panels.begin) + matrix_floats,
          PointSink{block.products[point] + begin * block.out_vectors * kLanes, block.out_vectors});
    }
  }
}

// A tile's first pixel in some view, with strides in floats.
struct Corner {
  float* data = nullptr;
  Index row_stride = 0;
  Index pixel_stride = 0;

  static Corner of(const View& view, const Tile& tile) {
    return {view.sample(tile.sample).at<float>(tile.origin[kZ], tile.origin[kY], tile.origin[kX]),
            view.stride[kY] / kFloatBytes, view.stride[kX] / kFloatBytes};
  }
  float* at(Index y, Index x) const { return data + y * row_stride + x * pixel_stride; }
};

// `kWhole` promises a whole tile.
template <class S, bool kWhole, class End>
HWY_NOINLINE HWY_FLATTEN float finish_tile(const Operands& call, const Block& block,
                                           const Tile& tile, const Extent& size,
                                           const Corner residual, const Corner out, End end) {
  const Index stride = block.products.stride;
  const Convolution& op = call.op;
  const float* products = block.products[0] + packed_row_offset(tile.slot, block.out_vectors) +
                          (call.outs.begin - call.first_out) * kTileRows;
  Floats poison = hn::Zero(kFloat);  // Becomes NaN if a sum is not finite.
  Floats peak = hn::Zero(kFloat);
  for (Index c = call.outs.begin; c < call.outs.end; c += kLanes, products += kTileVector) {
    const FirstLanes own(call.outs.end - c);
    const Floats bias = own.load(&op.bias[c]);
    for (Index y = 0; kWhole && y < S::kTile; ++y) {  // Fetches for the next tile.
      prepare_to_store<S::kTile>(out.at(y, S::kTile) + c, out.pixel_stride);
      if (residual.data == nullptr) continue;
      for (Index x = 0; x < S::kTile; ++x) __builtin_prefetch(residual.at(y, S::kTile + x) + c);
    }
    Floats half[S::kTile][S::kPoints];
    for (Index x = 0; x < S::kPoints; ++x) {
      Floats column[S::kPoints];
      Floats column_peak = hn::Zero(kFloat);  // Its own, so that the columns do not wait in turn.
      unrolled<S::kPoints>([&](Index y) HWY_ATTR {
        column[y] = hn::Load(kFloat, products + (y * S::kPoints + x) * stride);
        column_peak = raise_peak(column_peak, column[y]);
      });
      peak = hn::Max(peak, column_peak);
      S::from_points([&](Index y) HWY_ATTR { return column[y]; },
                     [&](Index y, Floats v) HWY_ATTR { half[y][x] = v; });
    }
    for (Index y = 0; y < (kWhole ? S::kTile : size[kY]); ++y) {
      Floats row[S::kTile];
      S::from_points([&](Index x) HWY_ATTR { return half[y][x]; },
                     [&](Index x, Floats v) HWY_ATTR { row[x] = v; });
      const auto finish = [&](Index x) HWY_ATTR {
        // Between them, a row's first and last sums draw on all of its points.
        if (!kWhole || x == 0 || x == S::kTile - 1) poison = hn::MulAdd(row[x], splat(0), poison);
        Floats v = hn::Add(row[x], bias);
        if (residual.data != nullptr) v = hn::Add(v, own.load(residual.at(y, x) + c));
        own.store(end(v), out.at(y, x) + c);
      };
      if constexpr (kWhole) unrolled<S::kTile>(finish);
      for (Index x = 0; !kWhole && x < size[kX]; ++x) finish(x);
    }
  }
  return hn::AllFalse(kFloat, hn::IsNaN(poison)) ? hn::ReduceMax(kFloat, peak) : kInfinity;
}

float points_to_output(const Operands& call, const Block& block, const Tile& tile) {
  const auto& [op, inputs, residual, output, outs, first_out, sample] = call;
  const Index side = block.tiling.tile;
  const Extent size = intersect(Box::at(tile.origin, {1, side, side}), output.box).extent();
  const Corner from = residual != nullptr ? Corner::of(*residual, tile) : Corner{};
  const Corner to = Corner::of(output, tile);
  const Epilogue epilogue(op);
  return with_transform(block.tiling.transform, [&]<class S>(S) HWY_ATTR {
    // Only the usual case has a copy of the loops for each ending.
    if constexpr (S::kPatch - S::kTile == 2) {
      if (volume(size) == side * side) {
        float peak = 0;
        epilogue.with([&](auto end) HWY_ATTR {
          peak = finish_tile<S, true>(call, block, tile, size, from, to, end);
        });
        return peak;
      }
    }
    return finish_tile<S, false>(call, block, tile, size, from, to, [epilogue](Floats v) HWY_ATTR {
      epilogue.with([&](auto end) HWY_ATTR { v = end(v); });
      return v;
    });
  });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(inputs_to_points);
HWY_EXPORT(multiply_points);
HWY_EXPORT(points_to_output);

void winograd::transform_inputs(const Convolution& op, std::span<const View> inputs,
                                std::span<const Tile> tiles, const Block& block) {
  HWY_DYNAMIC_DISPATCH(inputs_to_points)(op, inputs, tiles, block);
}

void winograd::multiply(const Block& block, Index tiles, const gemm::Matrix& first,
                        Interval panels) {
  HWY_DYNAMIC_DISPATCH(multiply_points)(block, tiles, first, panels);
}

float winograd::transform_output(const Operands& call, const Block& block, const Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(points_to_output)(call, block, tile);
}

}  // namespace tilewise::cpu
#endif
