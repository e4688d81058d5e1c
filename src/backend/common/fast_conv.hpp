#pragma once

#include <numbers>
#include <span>
#include <vector>

#include "base/box.hpp"

// Winograd and FFT convolution along one axis. Each transforms a patch of the input and the filter
// to some evaluation points, multiplies them there, and transforms the products back to a tile of
// the output. Winograd's F(m, r) evaluates polynomials at real numbers, and the FFT at roots of
// unity. A 2-D transform applies this along each axis in turn.

namespace tilewise::fast_conv {

enum class Transform { f2x3, f4x3, f6x3, f4x5, fourier };

/// Winograd's evaluation points are 0, each of these and its negative, and infinity. Reciprocal
/// pairs near 1 have several times less rounding error than the usual 1, 2 and 1/2.
template <Index kPoints>
inline constexpr std::array<double, kPoints / 2 - 1> kRoots = {1};
template <>
inline constexpr std::array<double, 2> kRoots<6> = {1 / std::numbers::sqrt2, std::numbers::sqrt2};
template <>
inline constexpr std::array<double, 3> kRoots<8> = {4.0 / 7, 1, 7.0 / 4};

/// Two frequencies are real. Each of the others takes three real products, by Gauss's trick.
inline constexpr Index kFourierPatch = 16;
inline constexpr Index kFourierPoints = 2 + 3 * (kFourierPatch / 2 - 1);
inline constexpr Interval kFourierKernels = {5, 14};

/// The sizes of a transform along one axis, for a filter of some length.
struct Tiling {
  Tiling(Transform chosen, Index taps);

  Index plane_points() const { return points * points; }
  /// Returns the filter transform, G, as [point][tap].
  std::vector<double> filter_matrix() const;

  Transform transform;
  Index kernel;
  Index patch;
  Index points;
  Index tile;
};

/// Every sum of a tile has a rounding error in proportion to the largest product at the tile's
/// points, its peak, even if the input that caused the peak lies outside the sum's receptive field.
/// So a pixel whose channels are all far below the peak is convolved again directly.
struct RangeLimit {
  static RangeLimit of(Transform transform, std::span<const float> bias, bool is_int16 = false);

  /// The share of the peak that a pixel's largest magnitude must reach.
  float share = 0;
  /// The median magnitude of the biases. A pixel counts as at least this large, so that black
  /// regions and sums that cancel are not mistaken for an outlier's neighbours.
  float floor = 0;
};

}  // namespace tilewise::fast_conv
