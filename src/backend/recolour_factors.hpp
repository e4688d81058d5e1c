#pragma once

#include <span>

#include "backend/recolour.hpp"
#include "core/dice.hpp"

// The steps of `Recolour`, as the float32 numbers that every device computes with.

namespace tilewise::colour {

/// What a step's results are clipped to.
struct Range {
  static Range of(DType dtype);

  float low;
  float high;
};

/// One channel of a Rescale. Its zero is in two parts, as it may dwarf the differences from it.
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
  float glass;
  float fading;
};

float sixths_of(const Hue& op);

constexpr std::uint64_t key_of(const Noise& op, Index z, Index y, int channel) {
  return Dice(op.seed)[z][y][channel].bits();
}

// Large integers lose digits as floats, so these two chains do not pass through them.

/// Whether the first step must rescale in float64.
bool rescales_integers(std::span<const Recolour> steps, DType source);
/// The only step, if it picks channels of large integers.
const Select* selects_integers(std::span<const Recolour> steps, DType source);

}  // namespace tilewise::colour
