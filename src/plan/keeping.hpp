#pragma once

#include "plan/request.hpp"

namespace tilewise {

/// Chooses the tensors that are cheaper to keep for a later pass than to compute again. `seconds`
/// is the time to make all of each node, and `memory` what those in memory may take at one time.
std::vector<Kept> choose_kept(const Graph& graph, const PlanRequest& request,
                              std::span<const double> seconds, Index memory);

/// The first offset at which a tensor meets none of those that are still read.
Index lowest_place(std::span<const Kept> earlier, const Kept& fresh);

}  // namespace tilewise
