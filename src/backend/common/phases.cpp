#include "backend/common/phases.hpp"

namespace tilewise {
namespace {

std::vector<AxisPhase> phases_along(const SlidingWindow& window, bool transposed) {
  if (!transposed) {
    std::vector<Index> taps(window.kernel);
    std::iota(taps.begin(), taps.end(), 0);
    return {{0, 1, window, taps}};
  }
  // Input i reaches output i s + tap d - pad. Later taps thus come from earlier inputs.
  std::vector<AxisPhase> phases;
  for (Index offset = 0; offset < window.stride; ++offset) {
    AxisPhase& phase = phases.emplace_back(AxisPhase{offset, window.stride});
    for (Index tap = window.kernel - 1; tap >= 0; --tap) {
      const Index lag = tap * window.dilation - window.pad_begin - offset;
      if (floor_mod(lag, window.stride) != 0) continue;
      if (phase.taps.empty()) phase.window.pad_begin = lag / window.stride;
      phase.taps.push_back(tap);
    }
    phase.window.kernel = std::max<Index>(std::ssize(phase.taps), 1);
    phase.window.dilation = window.dilation / std::gcd(window.dilation, window.stride);
  }
  return phases;
}

}  // namespace

std::vector<Phase> phases_of(const Convolution& op) {
  std::vector<Phase> phases;
  for (const AxisPhase& z : phases_along(op.window[kZ], op.transposed)) {
    for (const AxisPhase& y : phases_along(op.window[kY], op.transposed)) {
      for (const AxisPhase& x : phases_along(op.window[kX], op.transposed)) {
        phases.push_back({z, y, x});
      }
    }
  }
  return phases;
}

Box positions_in(const Phase& phase, const Box& out) {
  Box positions;
  for (const int a : kAxes) positions[a] = phase[a].positions_in(out[a]);
  return positions;
}

View phase_view(const View& view, const Phase& phase, const Box& positions) {
  Point first{};
  View part = view;
  for (const int a : kAxes) {
    first[a] = phase[a].offset + positions[a].begin * phase[a].period;
    part.stride[a] *= phase[a].period;
  }
  part.data = view.at(first[kZ], first[kY], first[kX]);
  part.box = positions;
  return part;
}

}  // namespace tilewise
