#pragma once

#include <vector>

#include "graph/ops/ops.hpp"

// A transposed convolution of stride s is s ordinary convolutions along each axis. Each makes
// every s-th output from its own share of the kernel. An ordinary convolution is its own one phase.

namespace tilewise::cpu {

/// Makes the outputs at `offset` + q `period`, where q counts the positions of `window`.
struct AxisPhase {
  Index offset = 0;
  Index period = 1;
  SlidingWindow window;
  std::vector<Index> taps;  ///< The original kernel's index for each tap. There may be none.

  /// The values of q whose outputs are in `out`.
  Interval positions_in(Interval out) const {
    return {ceil_div(out.begin - offset, period), ceil_div(out.end - offset, period)};
  }
};

using Phase = std::array<AxisPhase, 3>;

std::vector<Phase> phases_of(const Convolution& op);

}  // namespace tilewise::cpu
