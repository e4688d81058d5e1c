#pragma once

#include <span>

#include "backend/forward_ops.hpp"

namespace tilewise {

/// Position i of a stretch has the taps from `starts[i]` to `starts[i + 1]`.
struct TapTable {
  std::span<const Tap> of(Index i) const {
    return std::span(taps).subspan(starts[i], starts[i + 1] - starts[i]);
  }

  std::vector<Tap> taps;
  std::vector<Index> starts = {0};
};

/// For places, the weights are those of `Resample::place`.
TapTable forward_taps(const Resample& op, int axis, Interval out);
/// For each position of `in`, its readers among those that are `given`. For a maximum, the weights
/// are that position's part of the place.
TapTable backward_taps(const Resample& op, int axis, Interval in, Interval given);

}  // namespace tilewise
