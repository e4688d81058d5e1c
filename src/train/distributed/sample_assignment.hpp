#pragma once

#include <vector>

#include "base/box.hpp"

namespace tilewise {

/// Assigns the samples of a step to replicas. All ranks compute the same assignment.
class SampleAssignment {
 public:
  /// One micro-batch of a replica.
  struct Share {
    Interval indices;
    Index coupled = 0;  ///< If not 0, the size of a batch that replicas run together.
  };

  /// Returns the most of so many samples that a replica may get at once.
  static Index largest_share(Index samples, int replicas, bool balances);

  /// `coupled_batch` is as in `TrainingSetup`.
  SampleAssignment(int replicas, Index micro_batch_size, Index coupled_batch)
      : speeds_(replicas, 1), micro_batch_size_(micro_batch_size), coupled_batch_(coupled_batch) {}

  /// Replicas are equally fast until this is called.
  void set_speeds(std::vector<double> speeds) { speeds_ = std::move(speeds); }
  /// If a step is too small for all replicas, the first ones each get a part.
  std::vector<Share> shares_for(Interval step, int replica) const;

 private:
  Interval share_of(Interval indices, int replica) const;

  std::vector<double> speeds_;
  Index micro_batch_size_;
  Index coupled_batch_;
};

}  // namespace tilewise
