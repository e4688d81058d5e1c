#pragma once

#include "backend/cuda/kernels/convolutions.hpp"

// Winograd's F(4x4, 3x3) within each plane. A thread computes one channel of one tile, so
// neighbouring threads use neighbouring memory. Between the two transforms, cuBLAS runs one GEMM
// for each of the 6 x 6 points of the transform domain.

namespace tilewise::cuda::kernel {

using Winograd = lane::WinogradTransform<6, 4>;
inline constexpr Index kPoints = Winograd::kPoints;
inline constexpr Index kTileSide = Winograd::kTile;
inline constexpr Index kWinogradTaps = 3;

/// A matrix of tiles by channels, for each point.
struct TransformedTiles {
  TILEWISE_HOST_DEVICE float& operator()(const ElementIndex& tile, Index down, Index across) const {
    return Pointer<float>{tiles.from(tile).address + (down * kPoints + across) * point_stride}[0];
  }
  /// Returns the first pixel of an output tile, or of the input patch that it reads.
  constexpr ElementIndex corner_of(const ElementIndex& tile) const {
    return tile.with_pixel(
        {tile.at[kZ], top + kTileSide * tile.at[kY], left + kTileSide * tile.at[kX]});
  }

  Tensor tiles;
  Index point_stride;
  Index top;
  Index left;
};

/// A thread's sample index is a point of the transform domain. Its z is the kernel's position along
/// z, and its x is an input channel.
struct WinogradFilterTransform {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    double sum = 0;
    for (Index j = 0; j < kWinogradTaps; ++j) {
      for (Index i = 0; i < kWinogradTaps; ++i) {
        sum += matrix[element.n / kPoints * kWinogradTaps + j] *
               matrix[element.n % kPoints * kWinogradTaps + i] *
               filters[{element.c, {element.at[kZ], j, i}, element.at[kX]}];
      }
    }
    out[element] = static_cast<float>(sum);
  }
  Tensor filters;
  std::array<double, kPoints * kWinogradTaps> matrix;
  Tensor out;
};

/// One launch for each concatenated input.
struct WinogradInputTransform {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& tile) const {
    const ElementIndex corner = out.corner_of(tile);
    const Address first = in.address(corner);
    const auto pixel = [&](Index y, Index x) {
      const bool is_held = in.contains({corner.at[kZ], corner.at[kY] + y, corner.at[kX] + x});
      return is_held ? Pointer<float>{first + y * in.stride[kY] + x * in.stride[kX]}[0] : 0;
    };
    float half[kPoints][kPoints];
    lane::unrolled<kPoints>([&](Index y) {
      Winograd::to_points([&](Index x) { return pixel(y, x); },
                          [&](Index across, float value) { half[y][across] = value; });
    });
    const ElementIndex joined = tile.with_channel(first_channel + tile.c);
    lane::unrolled<kPoints>([&](Index across) {
      Winograd::to_points([&](Index y) { return half[y][across]; },
                          [&](Index down, float value) { out(joined, down, across) = value; });
    });
  }
  Tensor in;
  Index first_channel;
  TransformedTiles out;
};

/// Pixels that rounding error may swamp (see `fast_conv::RangeLimit`) are recomputed by direct
/// convolution, as are all those of a tile with a sum that is not finite.
struct WinogradOutputTransform {
  static constexpr size_t kMaxInputs = 6;
  /// A thread has one channel. Where its value is below the threshold, it checks at most this many
  /// other channels before it recomputes the pixel.
  static constexpr Index kOtherChannels = 15;

  /// A bit for each pixel of a tile.
  using Pixels = uint32_t;

  struct Sums {
    float at[kTileSide][kTileSide];
    /// A pixel of smaller magnitude is recomputed. It is infinite if a sum is not finite.
    float threshold;
  };

  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& tile) const {
    Sums sums = sums_of(tile);
    const ElementIndex corner = in.corner_of(tile);
    if (!std::isfinite(sums.threshold)) return convolve(corner, ~Pixels{0});
    const Pixels small = sums.threshold > limit.floor ? below(sums.threshold, corner, sums) : 0;
    for_each_pixel(corner, [&](const ElementIndex& element, Index y, Index x) {
      sums.at[y][x] = epilogue.pre_activation(element, sums.at[y][x]);
    });
    for_each_pixel(corner, [&](const ElementIndex& element, Index y, Index x) {
      out[element] = epilogue.activated(sums.at[y][x]);
    });
    if (small != 0) convolve(corner, below_in_other_channels(sums.threshold, tile, small));
  }

  TILEWISE_HOST_DEVICE Sums sums_of(const ElementIndex& tile) const {
    float half[kTileSide][kPoints];
    float peak = 0;
    lane::unrolled<kPoints>([&](Index across) {
      Winograd::from_points(
          [&](Index down) {
            const float product = in(tile, down, across);
            peak = std::fmax(peak, std::abs(product));
            return product;
          },
          [&](Index y, float value) { half[y][across] = value; });
    });
    Sums sums;
    bool are_finite = true;
    lane::unrolled<kTileSide>([&](Index y) {
      Winograd::from_points(
          [&](Index across) { return half[y][across]; },
          [&](Index x, float sum) { are_finite &= std::isfinite(sums.at[y][x] = sum); });
    });
    sums.threshold = are_finite ? peak * limit.share : INFINITY;
    return sums;
  }

  static constexpr Pixels bit_of(Index y, Index x) { return Pixels{1} << (y * kTileSide + x); }

  TILEWISE_HOST_DEVICE Pixels below(float threshold, const ElementIndex& corner,
                                    const Sums& sums) const {
    const float bias = epilogue.bias[corner.c];
    Pixels found = 0;
    for_each_pixel(corner, [&](const ElementIndex&, Index y, Index x) {
      if (std::abs(sums.at[y][x] + bias) < threshold) found |= bit_of(y, x);
    });
    return found;
  }

  /// Another channel's value counts only if it is more than that channel's own rounding error.
  TILEWISE_NOINLINE Pixels below_in_other_channels(float threshold, ElementIndex tile,
                                                   Pixels pixels) const {
    for (Index i = 1; i <= kOtherChannels && i < out.channels && pixels != 0; ++i) {
      const ElementIndex other = tile.with_channel((tile.c + i) % out.channels);
      const Sums sums = sums_of(other);
      if (std::isfinite(sums.threshold))
        pixels &= below(std::fmax(threshold, sums.threshold), in.corner_of(other), sums);
    }
    return pixels;
  }

  template <class Visit>
  TILEWISE_HOST_DEVICE void for_each_pixel(const ElementIndex& corner, Visit visit) const {
    lane::unrolled<kTileSide * kTileSide>([&](Index i) {
      const Point at = {corner.at[kZ], corner.at[kY] + i / kTileSide,
                        corner.at[kX] + i % kTileSide};
      if (at[kY] < out.box[kY].end && at[kX] < out.box[kX].end)
        visit(corner.with_pixel(at), i / kTileSide, i % kTileSide);
    });
  }

  TILEWISE_NOINLINE void convolve(ElementIndex corner, Pixels pixels) const {
    for_each_pixel(corner, [&](const ElementIndex& element, Index y, Index x) {
      if ((pixels & bit_of(y, x)) == 0) return;
      float sum = 0;
      for (size_t i = 0; i < input_count; ++i) sum += direct_sums[i].slow_path(element);
      out[element] = epilogue.activated(epilogue.pre_activation(element, sum));
    });
  }

  TransformedTiles in;
  Tensor out;
  Epilogue epilogue;
  fast_conv::RangeLimit limit;
  size_t input_count;
  std::array<DirectSum, kMaxInputs> direct_sums;
};

}  // namespace tilewise::cuda::kernel
