#pragma once

#include "plan/algorithms/algorithm_sets.hpp"
#include "plan/thread_split.hpp"

// The time and the memory of a pass whose strips, step sizes and ring buffers are set.

namespace tilewise {

/// The rows that each task of a pass computes in one step.
using StepSizes = std::vector<Index>;

/// The fixed cost of one step of a task that only moves pixels.
inline constexpr double kSecondsPerTransfer = 2e-5;

/// One core's time to read or write a byte of a ring buffer that threads share, if the L3 cache
/// holds it.
inline constexpr double kSecondsPerSharedByte = 1 / 35e9;

/// Lists the step sizes to choose from, shortest first.
std::vector<StepSizes> candidate_step_sizes(const Graph& graph, const PlanRequest& request,
                                            const Pass& pass, const AlgorithmSet& algorithm_set);

/// Sets each task's calls. Returns false if some step does not fit the algorithm set's workspace.
bool split_steps(const Graph& graph, const PlanRequest& request, const AlgorithmSet& algorithm_set,
                 Pass& pass);

/// Sets each task's seconds, from its calls and its pixels, and returns the totals by stage.
Workload time_tasks(const Graph& graph, const PlanRequest& request,
                    const AlgorithmSet& algorithm_set, Pass& pass);

/// Sets the depths of the queues between the stages of a ThreadSplit.
void add_queues(const Graph& graph, const PlanRequest& request, const Pass& pass,
                ThreadSplit& split);

/// Sets `host_bytes` and `bytes`.
void count_bytes(const Graph& graph, const PlanRequest& request, Pass& pass);

/// The time for each byte to write a checkpointed tensor, and to read it back.
double seconds_to_keep(const PlanRequest& request, bool in_memory);
double seconds_to_fetch(const PlanRequest& request, bool in_memory);

}  // namespace tilewise
