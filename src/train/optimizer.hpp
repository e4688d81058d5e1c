#pragma once

#include "pipeline/job.hpp"
#include "train/models/trainable_model.hpp"

namespace tilewise {

/// SGD with momentum, Adam or AdamW, with the arithmetic of PyTorch's.
class Optimizer {
 public:
  static Index bytes_for(const OptimizerConfig& config, const ParameterList& list);

  /// Updates `weights` in place. The job's budget must have `bytes_for` to spare. `steps` is the
  /// number of training steps in the whole run.
  Optimizer(Job& job, const OptimizerConfig& config, const ParameterList& list,
            const NamedValues& weights, Index steps);

  /// Returns the flat gradient buffer, to be added to.
  std::span<float> gradients() const { return {list(0), list(1)}; }
  /// Returns the optimiser's state: SGD's momentum, or Adam's moments.
  NamedValues state() const;

  /// Training steps count from 0.
  double learning_rate(Index step) const;
  /// Returns the L2 norm of the gradients, over all parameters, times `scale`.
  double norm(double scale) const;
  /// Applies the gradients times `scale`, whose L2 norm is `norm`, and zeroes them. The updates
  /// count from 0.
  void update(Index number, double rate, double scale, double norm);
  /// Writes the weights as SGD's momentum alone would leave them after some more updates.
  void predict(double rate, double updates, const NamedValues& to) const;

 private:
  // A range of one parameter, and its offset in each of the flat buffers.
  struct ParamSlice {
    std::span<float> values;
    Index offset = 0;
  };

  /// Returns one of the flat buffers in `memory_`.
  float* list(int number) const { return memory_.as<float>() + number * count_; }
  void sgd_update(const ParamSlice& slice, float rate, float scale) const;
  void adam_update(const ParamSlice& slice, Index number, double rate, float scale) const;

  int threads_;
  OptimizerConfig config_;
  Index steps_;
  std::map<std::string, ParamSlice> parameters_;
  std::vector<ParamSlice> slices_;
  Index count_ = 0;
  Buffer memory_;  // The gradients, their first moments, and for Adam their second moments.
};

}  // namespace tilewise
