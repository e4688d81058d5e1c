#pragma once

#include "backend/cpu/conv/winograd_microkernels.hpp"

// Direct convolution of single pixels, for those that a tile's transforms leave inexact: see
// `fast_conv::RangeLimit`. It reads the model's own weights, and so needs no packed copy of them.

namespace tilewise::cpu::winograd {

/// Recomputes those pixels of `box`, in one plane, whose channels are all below `threshold` in
/// magnitude, or every pixel if it is infinite. Like `transform_output`, it leaves out an unfused
/// activation (see `has_unfused_activation`).
void convolve_below(float threshold, const Operands& operands, const Box& box);

}  // namespace tilewise::cpu::winograd
