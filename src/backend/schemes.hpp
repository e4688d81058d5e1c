#pragma once

#include <numbers>
#include <span>
#include <vector>

#include "core/box.hpp"

// A scheme convolves along one axis. It takes a patch of the input and the filter to some points,
// multiplies them there, and takes the products back to a tile of the output. Winograd's schemes
// evaluate polynomials at real numbers, and Fourier's at roots of unity. Two axes nest.

namespace tilewise::schemes {

enum class Scheme { f2x3, f4x3, f6x3, f4x5, fourier };

/// The points are 0, each of these and its negative, and infinity. Reciprocals near 1 round
/// several times less than the usual 1, 2 and 1/2.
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

/// A scheme's sizes along one axis, for a filter of some length.
struct Tiling {
  Tiling(Scheme chosen, Index taps);

  Index plane_points() const { return points * points; }
  /// [point][tap]: what takes a filter to the points.
  std::vector<double> filter_matrix() const;

  Scheme scheme;
  Index kernel;
  Index patch;
  Index points;
  Index tile;
};

/// Every sum of a tile has a rounding error in proportion to the largest product at the tile's
/// points, its peak, even if the input that caused the peak lies outside the sum's receptive field.
/// So a pixel whose channels are all far below the peak is convolved again directly.
struct RangeLimit {
  static RangeLimit of(Scheme scheme, std::span<const float> bias);

  /// The share of the peak that a pixel's largest magnitude must reach.
  float share = 0;
  /// The median magnitude of the biases. A pixel counts as at least this large, so that black
  /// regions and sums that cancel are not mistaken for an outlier's neighbours.
  float floor = 0;
};

}  // namespace tilewise::schemes
