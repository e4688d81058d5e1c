#pragma once

#include "plan/choices.hpp"
#include "plan/crew.hpp"

// The time and the memory of a pass whose strips, steps and rings are set.

namespace tilewise {

/// Sets each task's calls. False if some step cannot be made within the choice's workspace.
bool divide_steps(const Graph& graph, const PlanRequest& request, const Choice& choice, Pass& pass);

/// Sets each task's seconds, from its calls and its pixels.
Workload time_tasks(const Graph& graph, const PlanRequest& request, const Choice& choice,
                    Pass& pass);

/// Gives a crew's teams their queues.
void add_queues(const Graph& graph, const PlanRequest& request, const Pass& pass, Crew& crew);

/// Sets `host_bytes` and `bytes`.
void count_bytes(const Graph& graph, const PlanRequest& request, Pass& pass);

/// To write a kept tensor, and to read it back, for each byte.
double seconds_to_keep(const PlanRequest& request, bool in_memory);
double seconds_to_fetch(const PlanRequest& request, bool in_memory);

}  // namespace tilewise
