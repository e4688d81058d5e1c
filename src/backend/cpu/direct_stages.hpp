#pragma once

#include <span>

#include "backend/forward_ops.hpp"

// The vector loops of direct convolution. They read pixels where they lie, and write finished ones.
// All steps are in floats.

namespace tilewise::cpu::direct {

/// Whole blocks of pixels, for every width of panel.
inline constexpr Index kPixelGrain = 24;

/// One row of the kernel over one of the joined inputs, less the taps that fall on padding.
struct Segment {
  const float* input = nullptr;  ///< Under the first tap, for the run's first pixel.
  Index pixel_step = 0;
  Index tap_step = 0;
  Index taps = 0;
  Index depth = 0;  ///< The values that each output takes from a tap.
  Index first = 0;  ///< Its first row of a panel's weights.
};

/// Output pixels in a line, which have the same taps.
struct Run {
  Interval segments;
  Index pixels = 0;
  float* out = nullptr;
  Index out_step = 0;
  const float* residual = nullptr;
  Index residual_step = 0;
};

/// Output channels that are summed in registers together.
struct Panel {
  Interval outs;
  Index first_in = 0;
  const float* weights = nullptr;  ///< [tap][input of the group][whole vectors of outputs]
};

/// What the instruction set's registers hold.
struct Registers {
  Index lanes = 0;
  Index panel_vectors = 0;
};
Registers registers();

inline constexpr Index kHalfBytes = 2;
/// Rounds to bfloat16.
void narrow(const float* from, Index count, std::byte* to);

struct Batch {
  const Convolution& op;
  std::span<const Segment> segments;
  std::span<const Run> runs;
  std::span<const Panel> panels;
};

/// For panels that lie within one group each.
void multiply_dense(const Batch& batch);
/// The same, where each input and each weight is a pair of bfloat16 values.
void multiply_pairs(const Batch& batch);
/// For panels of one vector, which spans several groups whose inputs fit in one vector too.
void multiply_lanewise(const Batch& batch);

}  // namespace tilewise::cpu::direct
