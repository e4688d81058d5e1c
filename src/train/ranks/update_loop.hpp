#pragma once

#include "train/checkpoint.hpp"
#include "train/optimizer.hpp"
#include "train/ranks/gradient_sum.hpp"
#include "train/ranks/worker.hpp"

namespace tilewise {

/// Asynchronous SGD. Each rank's worker computes gradients and waits for nobody. Beside it, a loop
/// adds up whatever the ranks have ready, and updates weights of its own, which the worker copies.
class UpdateLoop {
 public:
  static Index bytes_for(const ParameterList& list) { return 3 * list.bytes(); }

  /// `group` is that of the gradients' sum.
  UpdateLoop(Job& job, const Course& course, const ParameterList& list, Group& group);

  /// Those for the optimiser.
  NamedValues weights() const { return list_.views_of(weights_.as<float>()); }

  /// Collective. Runs steps that the worker has begun, from the state's, and counts the updates in
  /// that. When it returns, all gradients are in the model's weights. Returns the sum of all ranks'
  /// tallies, and the last gradient's length.
  std::pair<Tallies, double> run(Worker& worker, Index steps, Optimizer& optimizer,
                                 GradientSum& sum, TrainingState& state);

 private:
  // Gradients that wait for an update.
  struct Ready {
    Tallies tallies;
    Index samples = 0;
    std::vector<Index> versions;  // Of their weights.
    bool are_last = false;
  };

  void work(Worker& worker, Index steps, const Optimizer& optimizer);
  void update(Optimizer& optimizer, GradientSum& sum, Index first_step);
  void copy_weights(const NamedValues& from, const NamedValues& to) const;

  const Course& course_;
  const ParameterList& list_;
  Group& group_;
  Buffer fresh_;  // The gradient in work.
  // The loop's own, until it has ended.
  Tallies tallies_;
  Asynchrony seen_;
  double norm_ = 0;
  std::atomic<bool> has_failed_ = false;

  std::mutex mutex_;  // For all below.
  Buffer weights_;
  Buffer waiting_;
  Ready ready_;
  Index updates_ = 0;
  double rate_ = 0;
  Index staleness_ = 0;  // Of this rank's last gradient.
};

}  // namespace tilewise
