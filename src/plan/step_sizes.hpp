#pragma once

#include "plan/algorithm_sets.hpp"

namespace tilewise {

/// The rows that each task of a pass computes in one step.
using StepSizes = std::vector<Index>;

inline constexpr Index kMaxStepRows = 64;

/// What a step costs a task that runs no kernel, whatever its size.
inline constexpr double kSecondsPerTransfer = 2e-5;

/// Lists the step sizes to choose from, shortest first.
std::vector<StepSizes> candidate_step_sizes(const Graph& graph, const PlanRequest& request,
                                            const Pass& pass, const AlgorithmSet& choice);

}  // namespace tilewise
