#pragma once

#include <span>

#include "base/random.hpp"
#include "image_ops/recolour.hpp"

// The operations of `Recolour`, as the float32 coefficients that every device computes with.

namespace tilewise::colour {

/// The range that an operation's results are clipped to.
struct Range {
  static Range of(DType dtype);

  float low;
  float high;
};

/// One channel of a Rescale: (x - coarse - fine) * factor + plus. The zero point is split into two
/// floats, as it may be far larger than the differences from it.
struct Line {
  static Line of(const Rescale& op, int channel);

  float coarse;
  float fine;
  float factor;
  float plus;
};

struct Matrix {
  static Matrix of(const Affine& map);

  float rows[3][4];
};

struct Stains {
  static Stains of(const Restain& op, DType dtype);

  Matrix before;
  Matrix between;
  Matrix after;
  float darkest;
  bool spares_glass;
  bool only_unmixes;
  float glass;
  float fading;
};

/// Returns the hue rotation in sixths of a turn.
float sixths_of(const Hue& op);

constexpr std::uint64_t key_of(const Noise& op, Index z, Index y, int channel) {
  return RandomKey(op.seed)[z][y][channel].bits();
}

// Large integers lose digits as floats, so these two cases avoid float32.

/// Whether the first operation must rescale in float64.
bool rescales_integers(std::span<const Recolour> operations, DType source);
/// Returns the only operation, if it selects channels of large integers.
const Select* selects_integers(std::span<const Recolour> operations, DType source);

}  // namespace tilewise::colour
