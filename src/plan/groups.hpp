#pragma once

#include "plan/algorithms/algorithm_sets.hpp"

// Memory-bound layers run faster fused into a Group, where the tensors between them stay in one
// core's cache. In return, each tile of a group recomputes its halo.

namespace tilewise {

/// Replaces runs of a pass's tasks by groups, wherever that is predicted to be faster.
Pass with_groups(const Graph& graph, const PlanRequest& request, const AlgorithmSet& algorithm_set,
                 const Pass& pass);

/// Gives the layers of a pass's groups their algorithms, or returns nothing if one does not suit a
/// group. The set need not be the one that the groups were chosen for.
std::optional<Pass> with_algorithms(const Graph& graph, const PlanRequest& request,
                                    const AlgorithmSet& algorithm_set, Pass pass);

/// Returns the one call that computes a box of a group's last layer, with its tiles and its time.
MicroBatch group_call(const Graph& graph, const PlanRequest& request,
                      const AlgorithmSet& algorithm_set, const Group& group, const Extent& box);

/// Lists a pass's tasks, with the layers of each group in place of it. The group's time is divided
/// between its layers.
std::vector<Task> layers_of(const Pass& pass);

}  // namespace tilewise
