#pragma once

#include "plan/cost_model.hpp"

namespace tilewise {

/// The algorithms that a schedule prepares, and the workspace that all of its calls share.
struct AlgorithmSet {
  std::vector<std::vector<const CostModel*>> costs;  ///< For each node.
  Index workspace_bytes = 0;
  Index prepared_bytes = 0;
  bool has_groups = false;  ///< Whether layers may be fused into Groups, which takes more memory.

  const CostModel& fastest(int node) const {
    return *std::ranges::min(costs[node], {}, &CostModel::min_seconds_per_pixel);
  }
  Index bytes() const { return workspace_bytes + prepared_bytes; }
  bool operator==(const AlgorithmSet&) const = default;
};

/// Selects each layer's first algorithm.
AlgorithmSet baseline_algorithms(const CostModels& costs);

/// Returns algorithm sets along the network's Pareto front of time against bytes, smallest first.
std::vector<AlgorithmSet> pareto_algorithm_sets(const Graph& graph, const PlanRequest& request,
                                                const CostModels& costs);

/// Returns the time to map and fill this much memory for weights.
double seconds_to_prepare(Index bytes, const PlanRequest& request);

}  // namespace tilewise
