#pragma once

#include "train/checkpoint.hpp"
#include "train/distributed/gradient_reducer.hpp"
#include "train/distributed/worker.hpp"
#include "train/optimizer.hpp"

namespace tilewise {

class UpdateLoop;

/// Turns the ranks' gradients into new weights, which are the same on all.
class DistributedOptimizer {
 public:
  static Index bytes_for(const TrainingConfig& config, const ParameterList& list);

  /// Collective.
  DistributedOptimizer(Job& job, const TrainingSetup& setup, RankMemoryPlan& memory_plan,
                       ProcessGroup& all);
  ~DistributedOptimizer();

  NamedValues state() const { return optimizer_.state(); }
  Index bytes_sent() const { return reducer_.bytes_sent(); }

  struct StepResult {
    Index steps = 1;
    MetricSums metric_sums;  ///< Summed over all ranks.
    double gradient_norm = 0;
    double learning_rate = 0;
  };
  /// Collective. Runs the worker's next training step, or if updates are asynchronous, all `steps`
  /// that it has begun. `on_finite` is called once the weights have given a finite loss, before
  /// they change. If it is cancelled, the model and the optimiser are as the last whole update left
  /// them.
  StepResult step(Worker& worker, Index steps, TrainingState& state,
                  const std::function<void()>& on_finite);

 private:
  std::vector<BatchMoments> moments_of_all(std::span<const BatchMoments> own);
  void broadcast_running_stats();

  const TrainingSetup& setup_;
  const ParameterList& list_;
  ProcessGroup& all_;
  std::unique_ptr<ProcessGroup> reduction_group_;
  std::unique_ptr<UpdateLoop> loop_;  // Null if updates are synchronous.
  Optimizer optimizer_;
  GradientReducer reducer_;
  GradientSink sink_;
};

}  // namespace tilewise
