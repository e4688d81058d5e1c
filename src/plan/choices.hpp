#pragma once

#include "plan/prices.hpp"

namespace tilewise {

/// The algorithms that a schedule prepares, and the workspace that all of its calls share.
struct Choice {
  std::vector<std::vector<const Price*>> prices;  ///< For each node.
  Index workspace_bytes = 0;
  Index prepared_bytes = 0;

  Index bytes() const { return workspace_bytes + prepared_bytes; }
  bool operator==(const Choice&) const = default;
};

/// Each layer's first method.
Choice plainest_choice(const Prices& prices);

/// Choices along the network's Pareto front of time against bytes, smallest first.
std::vector<Choice> choices_for(const Graph& graph, const PlanRequest& request,
                                const Prices& prices);

/// To map and fill this much memory for weights.
double seconds_to_prepare(Index bytes, const PlanRequest& request);

}  // namespace tilewise
