#pragma once

#include "plan/choices.hpp"

namespace tilewise {

/// The rows that each task of a pass takes at a step.
using Pace = std::vector<Index>;

inline constexpr Index kLongestStep = 64;

/// What a step costs a task that runs no kernel, whatever its size.
inline constexpr double kSecondsPerTransfer = 2e-5;

/// The paces to choose from, shortest steps first.
std::vector<Pace> paces_for(const Graph& graph, const PlanRequest& request, const Pass& pass,
                            const Choice& choice);

}  // namespace tilewise
