#pragma once

#include <deque>

#include "plan/halo_schedule.hpp"
#include "plan/pass_candidates.hpp"

namespace tilewise {

/// Finds the fastest schedule that fits a number of bytes. It touches no pixels.
///
/// A schedule combines an AlgorithmSet, a CheckpointPlan of the tensors that are stored between
/// passes, and one of the PassCandidates for each pass. The candidates are the same for every
/// budget, so more bytes never give a slower schedule.
///
/// The search is branch and bound. Suppose that three pairs of an algorithm set and a checkpoint
/// plan have lower bounds of 2.0, 2.3 and 3.1 s. The first is planned in full, and within the
/// budget takes 2.6 s. The second might beat that, so it is planned too, and takes 2.4 s. The third
/// cannot, and is never planned.
class Planner {
 public:
  Planner(const Graph& graph, PlanRequest request, Device& device);
  Planner(const Planner&) = delete;

  const Graph& graph() const { return graph_; }
  const PlanRequest& request() const { return request_; }
  const CostModels& costs() const { return costs_; }
  /// Takes what depends on the job from a later one's request, for a planner that outlives its
  /// first.
  void rebind(const PlanRequest& later) {
    request_.check_cancelled = later.check_cancelled;
    request_.search_bytes = later.search_bytes;
  }

  Index min_bytes();
  /// `bytes` must be at least `min_bytes()`. The result lives as long as the planner.
  const Schedule& plan(Index bytes);
  // These two also limit host memory, which matters when the device is a GPU.
  MemoryLimit min_memory();
  const Schedule& plan(const MemoryLimit& limit);
  /// Returns the memory of its searches to the system. The schedules stay.
  void end_search();

 private:
  struct CheckpointPlan {
    std::vector<CheckpointedTensor> checkpoints;
    Index checkpoint_bytes = 0;
    Index halo_bytes = 0;
    std::vector<PassCandidates*> passes;
    std::vector<std::vector<int>> globals;  // By pass, and then those after the last.
  };

  CheckpointPlan checkpoints_for(Index memory);
  CheckpointPlan checkpoints_of(PassOutline outline);
  /// Frees the candidates of all passes if they take more than this, and returns whether it has.
  bool forget_beyond(Index bytes);
  void find_candidates();
  void find_checkpoint_plans();
  Index fixed_bytes(const CheckpointPlan& checkpoint_plan, const AlgorithmSet& algorithm_set) const;
  double seconds_to_set_up(const CheckpointPlan& checkpoint_plan,
                           const AlgorithmSet& algorithm_set) const;
  double min_seconds(const CheckpointPlan& checkpoint_plan,
                     const AlgorithmSet& algorithm_set) const;
  double min_seconds(const CheckpointPlan& checkpoint_plan, const AlgorithmSet& algorithm_set,
                     Index bytes) const;
  std::optional<Schedule> plan_with(const CheckpointPlan& checkpoint_plan,
                                    const AlgorithmSet& algorithm_set, Index bytes,
                                    RingSizing how) const;

  const Graph& graph_;
  PlanRequest request_;
  CostModels costs_;
  std::deque<AlgorithmSet> algorithm_sets_;       // The first is the baseline.
  std::vector<double> seconds_;                   // The time to compute all of each node.
  std::deque<PassCandidates> pass_candidates_;    // Checkpoint plans share many passes.
  std::vector<CheckpointPlan> checkpoint_plans_;  // The first needs the least memory.
  bool has_all_candidates_ = false;
  std::optional<Index> min_bytes_;
  std::map<Index, Schedule> schedules_;
};

}  // namespace tilewise
