#pragma once

#include "train/ranks/update_loop.hpp"

namespace tilewise {

/// Turns the ranks' gradients into new weights, which are the same on all.
class Stepper {
 public:
  /// Collective.
  Stepper(Job& job, const Course& course, Provisions& provisions, Group& all);

  NamedValues state() const { return optimizer_.state(); }
  Index bytes_sent() const { return sum_.bytes_sent(); }

  struct Stride {
    Index steps = 1;
    Tallies tallies;  ///< Of all ranks.
    double gradient_norm = 0;
    double learning_rate = 0;
  };
  /// Collective. Takes the worker's next step, or if updates are asynchronous, all `steps` that it
  /// has begun. `vouch` is called if the weights have proved good, and are still as they were. If
  /// it is cancelled, the model and the optimiser are as the last whole update left them.
  Stride take(Worker& worker, Index steps, TrainingState& state,
              const std::function<void()>& vouch);

 private:
  std::vector<BatchMoments> moments_of_all(std::span<const BatchMoments> own);
  void take_roots_statistics();

  const Course& course_;
  const ParameterList& list_;
  Group& all_;
  std::unique_ptr<Group> summing_;
  std::unique_ptr<UpdateLoop> loop_;  // Null if updates are synchronous.
  Optimizer optimizer_;
  GradientSum sum_;
  GradientSink sink_;
};

}  // namespace tilewise
