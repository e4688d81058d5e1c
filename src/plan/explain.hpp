#pragma once

#include "plan/planner.hpp"

namespace tilewise {

/// Adds a schedule to a job's report, to be run `times` times. Returns its entry.
PlanReport::Network& explain(const Planner& planner, const Schedule& schedule, double times,
                             PlanReport& plan);

/// Returns a schedule's arithmetic, relative to that of the same passes in one strip each.
double recompute_factor_of(const Schedule& schedule);

}  // namespace tilewise
