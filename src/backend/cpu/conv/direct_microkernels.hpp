#pragma once

#include <span>

#include "graph/ops/ops.hpp"

// The microkernels of direct convolution. They read inputs in place, and write finished outputs.
// All strides are in floats.

namespace tilewise::cpu::direct {

/// A multiple of the register block's pixels, for every width of panel.
inline constexpr Index kPixelAlignment = 24;

/// One row of the kernel over one of the concatenated inputs, less the taps that fall on padding.
struct Segment {
  const float* input = nullptr;  ///< The input under the first tap, for the run's first pixel.
  Index pixel_stride = 0;
  Index tap_stride = 0;
  Index taps = 0;
  Index depth = 0;  ///< The values that each output takes from a tap.
  Index first = 0;  ///< Its first row of a panel's weights.
};

/// Consecutive output pixels that have the same taps.
struct PixelRun {
  /// Whether the next run's outputs and residuals continue this one's in memory.
  bool is_followed_by(const PixelRun& next) const {
    return next.out == out + pixels * out_stride &&
           (residual == nullptr || next.residual == residual + pixels * residual_stride);
  }

  Interval segments;
  Index pixels = 0;
  float* out = nullptr;
  Index out_stride = 0;
  const float* residual = nullptr;
  Index residual_stride = 0;
};

/// Output channels that are summed in registers together.
struct Panel {
  Interval outs;
  Index first_in = 0;
  const float* weights = nullptr;  ///< [tap][input of the group][whole vectors of outputs]
};

/// The register blocking for the current instruction set.
struct RegisterBlocking {
  Index lanes = 0;
  Index panel_vectors = 0;
};
RegisterBlocking register_blocking();

/// The work of one microkernel call: runs of pixels, by panels of output channels.
struct Batch {
  const Convolution& op;
  std::span<const Segment> segments;
  std::span<const PixelRun> runs;
  std::span<const Panel> panels;
};

/// For panels that lie within one group each.
void multiply_dense(const Batch& batch);
/// A layer is narrow if a vector has at least so many lanes for each of its outputs.
inline constexpr Index kNarrowLanesPerOutput = 4;
/// For a narrow layer's one panel, whose weights are [output][tap][input].
void multiply_narrow(const Batch& batch);
/// For panels of one vector, which spans several groups whose inputs fit in one vector too.
void multiply_depthwise(const Batch& batch);

}  // namespace tilewise::cpu::direct
