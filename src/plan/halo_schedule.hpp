#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

/// The outline of a schedule: its passes, with no step sizes yet, and its checkpointed tensors.
struct PassOutline {
  std::vector<CheckpointedTensor> checkpoints;
  std::vector<Pass> passes;
  std::vector<int> last_globals;
};

/// Returns the outline for `OutputRequest::exchanges_halos`.
PassOutline outline_with_halos(const Graph& graph, const OutputRequest& wanted);

/// For each node, the rank's block and the halo that its consumers need.
std::vector<Box> blocks_with_halos(const Graph& graph, const Shard& shard);

/// Shrinks `Pass::interior` to whole tiles of its algorithm, or to nothing if it is then too small
/// to be worth a call of its own.
void trim_interior(const Extent& tile, Pass& pass);

}  // namespace tilewise
