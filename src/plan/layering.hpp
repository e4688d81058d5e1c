#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

/// The outline of a schedule: its passes, with no steps yet, and what they leave for each other.
struct Outline {
  std::vector<Kept> kept;
  std::vector<Pass> passes;
  std::vector<int> last_globals;
};

/// That for `Goal::by_layers`.
Outline outline_by_layers(const Graph& graph, const Goal& goal);

/// For each node, the rank's slab and the halo that its readers need.
std::vector<Box> slabs_with_halos(const Graph& graph, const Shard& shard);

/// Shrinks a pass's interior to whole tiles of its algorithm, or to nothing if it is then too small
/// to be worth a call of its own.
void trim_interior(const Extent& tile, Pass& pass);

}  // namespace tilewise
