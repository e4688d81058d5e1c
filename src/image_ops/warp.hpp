#pragma once

#include "image_ops/warp_chain.hpp"

// Pixel centres lie on integers, in the output and in the source alike.

namespace tilewise {

/// Resamples with a separable filter. An output pixel's position is mapped to the source by the
/// stages of `chain`, if any, and then by `to_source`.
struct Warp {
  std::vector<WarpStage> chain;
  Affine to_source;
  Interpolation interpolation = Interpolation::linear;
  /// The antialiasing factor by which the filter is widened along each of the source's axes: 1 or
  /// more.
  Triple widening{1, 1, 1};

  /// The source pixels that an axis uses for position p: `count` of them, from floor(p + offset).
  struct Taps {
    Index count = 1;
    double offset = 0;
  };
  Taps taps(int axis) const;

  bool interpolates() const {
    return taps(kZ).count > 1 || taps(kY).count > 1 || taps(kX).count > 1;
  }

  /// Whether each axis of the source depends on the same axis of the output alone.
  bool is_separable() const {
    const auto& [z, y, x] = to_source.rows;
    constexpr int kShift = Affine::kShift;
    return chain.empty() &&
           to_source == Affine::scaling({z[kZ], y[kY], x[kX]}, {z[kShift], y[kShift], x[kShift]});
  }

  /// All source pixels that `out` touches. They may lie outside the source.
  Box source_box(const Box& out) const;
};

/// Returns the bounds of a box's pixel centres.
Bounds bounds_of(const Box& box);

/// The most bytes that the source view of one call may span, as kernels address it with 32 bits.
inline constexpr Index kMaxWarpSourceBytes = Index{1} << 30;
/// The bytes that a kernel call allocates for each filter tap of each axis, beyond its stack.
inline constexpr Index kWarpBytesPerTap = 64;

}  // namespace tilewise
