#pragma once

#include "core/job.hpp"
#include "train/models/trainee.hpp"

namespace tilewise {

/// SGD with momentum, Adam or AdamW, with the arithmetic of PyTorch's.
class Optimizer {
 public:
  static Index bytes_for(const OptimizerConfig& config, const Trainee& trainee);

  /// The job's budget must have that much for it. `steps` is the length of the whole run.
  Optimizer(Job& job, const OptimizerConfig& config, const Trainee& trainee, Index steps);

  /// To be added to.
  std::span<float> gradient_of(const std::string& parameter) const;
  /// What it carries from step to step.
  NamedValues state() const;

  /// Of a step that counts from 0.
  double learning_rate(Index step) const;
  /// The length of the gradients, over all parameters, times `scale`.
  double norm(double scale) const;
  /// Takes a step along the gradients times `scale`, whose length is `norm`, and zeroes them.
  void step(Index step, double scale, double norm);

 private:
  // A stretch of one parameter, and its place in each of the lists.
  struct Piece {
    std::span<float> values;
    Index offset = 0;
  };

  float* list(int number) const { return memory_.as<float>() + number * count_; }
  void descend(const Piece& piece, float rate, float scale) const;
  void adapt(const Piece& piece, Index step, double rate, float scale) const;

  int threads_;
  OptimizerConfig config_;
  Index steps_;
  std::map<std::string, Piece> parameters_;
  std::vector<Piece> pieces_;
  Index count_ = 0;
  Buffer memory_;  // The gradients, their means, and for Adam the means of their squares.
};

}  // namespace tilewise
