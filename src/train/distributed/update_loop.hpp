#pragma once

#include "train/checkpoint.hpp"
#include "train/distributed/gradient_reducer.hpp"
#include "train/distributed/worker.hpp"
#include "train/optimizer.hpp"

namespace tilewise {

/// Asynchronous SGD. Each rank's worker computes gradients and waits for nobody. Beside it, a loop
/// adds up whatever the ranks have ready, and updates weights of its own, which the worker copies.
class UpdateLoop {
 public:
  static Index bytes_for(const ParameterList& list) { return 3 * list.bytes(); }

  /// `group` is that of the GradientReducer.
  UpdateLoop(Job& job, const TrainingSetup& setup, const ParameterList& list, ProcessGroup& group);

  /// Returns the weights that the optimiser updates.
  NamedValues weights() const { return list_.views_of(weights_.as<float>()); }

  /// Collective. Runs steps that the worker has begun, from the state's, and counts the updates in
  /// that. When it returns, all gradients are in the model's weights. Returns the metric sums of
  /// all ranks, and the last gradient's L2 norm.
  std::pair<MetricSums, double> run(Worker& worker, Index steps, Optimizer& optimizer,
                                    GradientReducer& sum, TrainingState& state);

 private:
  // Gradients that wait for an update.
  struct Ready {
    MetricSums metric_sums;
    Index samples = 0;
    std::vector<Index> versions;  // The version of each gradient's weights.
    bool are_last = false;
  };

  void work(Worker& worker, Index steps, const Optimizer& optimizer);
  void update(Optimizer& optimizer, GradientReducer& sum, Index first_step);
  void copy_weights(const NamedValues& from, const NamedValues& to) const;

  const TrainingSetup& setup_;
  const ParameterList& list_;
  ProcessGroup& group_;
  Buffer fresh_;  // The gradient that is being computed.
  // These belong to the loop's thread until it has ended.
  MetricSums tallies_;
  AsyncStats seen_;
  double norm_ = 0;
  std::atomic<bool> has_failed_ = false;

  std::mutex mutex_;  // Guards all members below.
  Buffer weights_;
  Buffer waiting_;
  Ready ready_;
  Index updates_ = 0;
  double rate_ = 0;
  Index staleness_ = 0;  // That is the staleness of this rank's last gradient.
};

}  // namespace tilewise
