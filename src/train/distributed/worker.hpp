#pragma once

#include "train/distributed/grid.hpp"
#include "train/distributed/memory_plan.hpp"

namespace tilewise {

/// Training has diverged. The message is a subject with its verb, such as "the loss is".
struct NotFinite : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Does one rank's share of the training steps and of validation.
class Worker {
 public:
  /// Collective. `memory_plan.runner()` must have its `PlanBasis` set.
  Worker(Job& job, const TrainingSetup& setup, RankMemoryPlan& memory_plan, ProcessGroup& all,
         const RankGrid& grid);

  bool exchanges_halos() const { return training_.exchanges_halos; }
  /// Returns the peak memory of the activations and their halos.
  Index activation_bytes() const { return memory_plan_.runner().peak_activation_bytes(); }

  /// Starts to load the samples of these training steps, which are numbered within the epoch.
  void begin(Index epoch, Interval steps);
  /// Runs the rank's share of the next training step. Only the first rank of a replica returns
  /// metrics, and only the first of the ranks that share a batch norm returns its statistics.
  StepStats forward_backward(const GradientSink& sink);
  /// Counts the samples that its replica has trained on.
  Index samples_seen() const { return samples_seen_; }
  /// Collective. Divides later samples among the replicas by their speeds since `begin`.
  void rebalance();

  /// Collective. Evaluates the first `count` samples, and returns the sums over all replicas.
  MetricSums evaluate(const BatchProducer& producer, Index count, const std::string& stage);

 private:
  RankShard agree_on_shard(const BatchProducer& producer);
  ProcessGroup& group_for(const SampleAssignment::Share& share) const;
  void report(const std::string& stage, Index place, Index count) const;

  Job& job_;
  const TrainingSetup& setup_;
  RankMemoryPlan& memory_plan_;
  ProcessGroup& all_;
  RankGrid grid_;
  int replica_;
  std::unique_ptr<ProcessGroup> own_replica_;
  std::unique_ptr<ProcessGroup> last_batch_;  // The replicas that share an epoch's last batch.
  RankShard training_;
  RankShard validation_;
  SampleAssignment assignment_;

  Index epoch_ = 0;
  std::deque<std::vector<SampleAssignment::Share>> steps_;
  std::optional<BatchProducer::Cursor> cursor_;
  Index samples_seen_ = 0;
  double best_speed_ = 0;
};

}  // namespace tilewise
