#pragma once

#include <vector>

#include "array/view.hpp"
#include "graph/ops/convolution.hpp"

namespace tilewise {

// A transposed convolution of stride s is s ordinary convolutions along each axis. Each makes
// every s-th output from its own share of the kernel. An ordinary convolution is its own one phase.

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

/// Returns the positions of a phase whose outputs are in a box.
Box positions_in(const Phase& phase, const Box& out);
/// Returns the part of a view that a phase makes, addressed by the phase's positions.
View phase_view(const View& view, const Phase& phase, const Box& positions);

}  // namespace tilewise
