#pragma once

#include <span>

#include "graph/ops/ops.hpp"

namespace tilewise {

/// The filter taps of a range of positions. Position i has those from `starts[i]` to `starts[i +
/// 1]`.
struct TapTable {
  std::span<const Tap> of(Index i) const {
    return std::span(taps).subspan(starts[i], starts[i + 1] - starts[i]);
  }

  std::vector<Tap> taps;
  std::vector<Index> starts = {0};
};

/// If the operator gives indices, the weights are the values of `Resample::index_term`.
TapTable forward_taps(const Resample& op, int axis, Interval out);
/// Lists, for each position of `in`, the outputs within `given` that read it. For a maximum, the
/// weights are that position's term of the index.
TapTable backward_taps(const Resample& op, int axis, Interval in, Interval given);

}  // namespace tilewise
