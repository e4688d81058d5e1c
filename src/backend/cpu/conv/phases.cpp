#include "backend/cpu/conv/phases.hpp"

namespace tilewise::cpu {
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

}  // namespace tilewise::cpu
