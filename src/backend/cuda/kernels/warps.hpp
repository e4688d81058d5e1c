#pragma once

#include "backend/common/fixed_point.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"
#include "image_ops/warp_chain_math.hpp"

// A thread computes a pixel. Sums are taken in the order of the CPU's, so both give the same bits.

namespace tilewise::cuda::kernel {

/// The pixels that a warp reads. If there are `row_offsets`, only a part of each row is there, and
/// lies this many bytes after where the tensor has it.
struct WarpSource {
  TILEWISE_HOST_DEVICE Tensor row(Index y) const {
    Tensor shifted = tensor;
    if (row_offsets.address != 0) shifted.data += row_offsets[y - tensor.box[kY].begin];
    return shifted;
  }

  Tensor tensor;
  Pointer<int32_t> row_offsets;
};

/// A bilinear warp of uint8 in fixed point, for the cases that `fixed_point::supports`.
/// cpu/image/warp_bilinear_u8.cpp explains the arithmetic.
struct WarpBilinearU8 {
  struct Position {
    Index pixel;
    int offset_q15;  ///< 2 f - 1, in 15 bits after the point, where f is the fraction.
  };

  TILEWISE_HOST_DEVICE Position locate(int axis, const Point& at) const {
    using namespace fixed_point;
    const Index cell = floor_div(at[kX], kCell) * kCell;
    const double slope = map.rows[axis][kX];
    const double start = map.row_start(axis, at[kZ], at[kY]) + slope * static_cast<double>(cell);
    const double whole = std::floor(start);
    const int32_t past =
        to_fixed(start - whole) + to_fixed(slope * static_cast<double>(at[kX] - cell));
    return {static_cast<Index>(whole) + (past >> kFractionBits), (past & 0xFFFF) - 0x8000};
  }

  static constexpr int mul_q15(int difference, int offset_q15) {
    return (difference * offset_q15 + 0x4000) >> 15;
  }

  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const auto z =
        static_cast<Index>(std::floor(map.row_start(kZ, element.at[kZ], element.at[kY]) + 0.5));
    const Position y = locate(kY, element.at);
    const Position x = locate(kX, element.at);
    const auto pixel = [&](Index down, Index across) {
      return source.row(y.pixel + down)
          .from<uint8_t>({0, {z, y.pixel + down, x.pixel + across}, 0});
    };
    const Pointer<uint8_t> corners[2][2] = {{pixel(0, 0), pixel(0, 1)}, {pixel(1, 0), pixel(1, 1)}};
    const Pointer<uint8_t> to = out.from<uint8_t>(element);
    for (int c = 0; c < out.channels; ++c) {
      const auto row = [&](int down) {
        const int left = corners[down][0][c];
        const int right = corners[down][1][c];
        return 64 * (left + right) + mul_q15(64 * (right - left), x.offset_q15);
      };
      const int upper = row(0);
      const int lower = row(1);
      to[c] =
          static_cast<uint8_t>((upper + lower + 128 + mul_q15(lower - upper, y.offset_q15)) >> 8);
    }
  }

  WarpSource source;
  Tensor out;
  Affine map;
};

/// A WarpStage, with nothing on the heap.
struct FlatWarpStage {
  enum class Kind { affine, elastic, border_clamp };

  Kind kind = Kind::affine;
  Affine map;
  Elastic elastic;
  Triple extent{};
  Border border = Border::constant;
  Pointer<std::byte> fill;
};

/// The filter along one axis.
struct AxisFilter {
  Index count;
  double offset;
  double inverse_scale;
};

/// One pixel's taps along one axis.
template <class Real>
class Taps {
 public:
  TILEWISE_HOST_DEVICE Taps(const AxisFilter& filter, Interpolation interpolation, double position)
      : first(static_cast<Index>(std::floor(position + filter.offset))),
        count(filter.count),
        interpolation_(interpolation),
        inverse_scale_(static_cast<Real>(filter.inverse_scale)),
        distance_(static_cast<Real>(static_cast<double>(first) - position)) {
    if (is_simple()) return;
    Real total = 0;
    for (Index k = 0; k < count; ++k) total += unscaled(k);
    scale_ = 1 / total;
  }

  TILEWISE_HOST_DEVICE Real operator[](Index k) const {
    if (!is_simple()) return unscaled(k) * scale_;
    return count == 1 ? 1 : count == 2 ? plain<2>(k) : plain<4>(k);
  }

  Index first;
  Index count;

 private:
  constexpr bool is_simple() const {
    return count <= 2 || (count == 4 && interpolation_ == Interpolation::cubic);
  }
  TILEWISE_HOST_DEVICE Real unscaled(Index k) const {
    return lane::weigh_tap(Real{}, interpolation_, inverse_scale_, distance_, k);
  }
  template <int kCount>
  TILEWISE_HOST_DEVICE Real plain(Index k) const {
    Real weights[kCount];
    lane::simple_weights(Real{}, distance_, weights);
    return weights[k];
  }

  Interpolation interpolation_;
  Real inverse_scale_;
  Real distance_;
  Real scale_ = 1;
};

/// Warps any type, in 2-D or 3-D, with any filter.
struct WarpAny {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    Triple position = to_triple(element.at);
    for (Index i = 0; i < stage_count; ++i) {
      const FlatWarpStage& stage = stages[i];
      if (stage.kind == FlatWarpStage::Kind::affine) position = stage.map(position);
      if (stage.kind == FlatWarpStage::Kind::elastic) position = moved(stage.elastic, position);
      if (stage.kind == FlatWarpStage::Kind::border_clamp &&
          clamp_position(position, stage.extent, stage.border))
        return put(stage.fill, element);
    }
    position = map(position);
    if (filters[kZ].count * filters[kY].count * filters[kX].count == 1)
      return pick(position, element);
    if (source.tensor.dtype == DType::i32) return blend_in_doubles(position, element);
    blend(position, element);
  }

  TILEWISE_HOST_DEVICE static Triple moved(const Elastic& elastic, const Triple& position) {
    return deform(elastic, position, [&](const Triple& at) {
      const GridPosition place = grid_position(elastic, at);
      return spline_along(place.fraction, [&](int i) {
        return spline_across(elastic, place.fraction, [&](int k, int j) {
          return control_point(elastic, place.cell, k, j, i);
        });
      });
    });
  }

  TILEWISE_HOST_DEVICE void put(Pointer<std::byte> pixel, const ElementIndex& element) const {
    const Pointer<std::byte> to = out.from<std::byte>(element);
    for (Index i = 0; i < out.channels * out.channel_stride; ++i) to[i] = pixel[i];
  }

  TILEWISE_HOST_DEVICE void pick(const Triple& position, const ElementIndex& element) const {
    Point nearest{};
    for (int a = kZ; a <= kX; ++a)
      nearest[a] = static_cast<Index>(std::floor(position[a] + filters[a].offset));
    put(source.row(nearest[kY]).from<std::byte>({0, nearest, 0}), element);
  }

  template <class Real>
  TILEWISE_HOST_DEVICE Taps<Real> taps(int axis, const Triple& position) const {
    return {filters[axis], interpolation, position[axis]};
  }

  TILEWISE_HOST_DEVICE void blend(const Triple& position, const ElementIndex& element) const {
    const Taps zs = taps<float>(kZ, position);
    const Taps ys = taps<float>(kY, position);
    const Taps xs = taps<float>(kX, position);
    // The CPU adds up this many taps along x before it adds them to the rest.
    const Index group = out.channels == 1 || out.channels == 3 ? 4 : 1;
    const auto sum = [](const Taps<float>& along, Index begin, Index end, auto value) {
      float total = 0;
      for (Index k = begin; k < end; ++k)
        total += lane::weighted<float>(value(along.first + k), along[k]);
      return total;
    };
    for (int c = 0; c < out.channels; ++c) {
      const auto row = [&](Index z, Index y) {
        float total = 0;
        for (Index k = 0; k < xs.count; k += group) {
          total += sum(xs, k, std::min(k + group, xs.count),
                       [&](Index x) { return source.row(y).load({0, {z, y, x}, c}); });
        }
        return total;
      };
      const auto plane = [&](Index z) {
        return sum(ys, 0, ys.count, [&](Index y) { return row(z, y); });
      };
      out.store(element.with_channel(c), sum(zs, 0, zs.count, plane));
    }
  }

  TILEWISE_HOST_DEVICE void blend_in_doubles(const Triple& position,
                                             const ElementIndex& element) const {
    const Taps zs = taps<double>(kZ, position);
    const Taps ys = taps<double>(kY, position);
    const Taps xs = taps<double>(kX, position);
    for (int c = 0; c < out.channels; ++c) {
      double sum = 0;
      for (Index k = 0; k < zs.count; ++k) {
        for (Index j = 0; j < ys.count; ++j) {
          for (Index i = 0; i < xs.count; ++i) {
            const ElementIndex tap = {0, {zs.first + k, ys.first + j, xs.first + i}, c};
            sum += source.row(tap.at[kY]).load<double>(tap) * (zs[k] * ys[j] * xs[i]);
          }
        }
      }
      out.store(element.with_channel(c), sum);
    }
  }

  WarpSource source;
  Tensor out;
  Pointer<FlatWarpStage> stages;
  Index stage_count;
  Affine map;
  Interpolation interpolation;
  AxisFilter filters[3];
};

}  // namespace tilewise::cuda::kernel
