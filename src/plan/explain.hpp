#pragma once

#include "plan/planner.hpp"

namespace tilewise {

/// Adds a schedule of this planner's to a job's plan, to be run `times` times. Returns its entry.
Plan::Network& explain(const Planner& planner, const Schedule& schedule, double times, Plan& plan);

/// A schedule's arithmetic over that of the same passes in one strip each.
double repetition_of(const Schedule& schedule);

}  // namespace tilewise
