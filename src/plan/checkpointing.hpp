#pragma once

#include "plan/request.hpp"

namespace tilewise {

/// Chooses the tensors that are cheaper to store for a later pass than to recompute. `seconds` is
/// the time to compute all of each node, and `memory` the most bytes of checkpoints to hold in
/// memory at once.
std::vector<CheckpointedTensor> choose_checkpoints(const Graph& graph, const PlanRequest& request,
                                                   std::span<const double> seconds, Index memory);

/// Returns the first offset at which a tensor overlaps none of those that are still live.
Index lowest_offset(std::span<const CheckpointedTensor> earlier, const CheckpointedTensor& fresh);

}  // namespace tilewise
