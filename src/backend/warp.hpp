#pragma once

#include <array>

#include "core/box.hpp"
#include "tilewise/options.hpp"

// Pixel centres lie on integers, in the output and in the source alike.

namespace tilewise {

/// p[a] = rows[a][kZ] z + rows[a][kY] y + rows[a][kX] x + rows[a][kShift].
struct Affine {
  static constexpr int kShift = 3;
  std::array<std::array<double, 4>, 3> rows = {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};

  bool operator==(const Affine&) const = default;
  /// The map that applies `first`, and then this one.
  Affine after(const Affine& first) const;

  /// One coordinate of the image of (z, y, 0). Kernels add rows[axis][kX] x to it, so that a
  /// pixel's position depends on its own index alone.
  double row_start(int axis, Index z, Index y) const {
    const auto& row = rows[axis];
    return row[kZ] * static_cast<double>(z) + row[kY] * static_cast<double>(y) + row[kShift];
  }
};

/// Resamples through an affine map with a separable filter.
struct Warp {
  Affine to_source;
  Interpolation interpolation = Interpolation::linear;
  /// How much the filter is widened along each of the source's axes: 1 or more.
  std::array<double, 3> widening{1, 1, 1};

  /// The source pixels that an axis uses, for position p: `count` from floor(p + lead).
  struct Taps {
    Index count = 1;
    double lead = 0;
  };
  Taps taps(int axis) const;

  /// All source pixels that `out` touches. They may lie outside the source.
  Box source_box(const Box& out) const;
};

/// The most bytes in the source view of one call, which kernels address with 32 bits.
inline constexpr Index kLargestWarpSource = Index{1} << 30;
/// What a call allocates for each tap of each axis.
inline constexpr Index kWarpBytesPerTap = 64;

}  // namespace tilewise
