#pragma once

#include "train/distributed/cluster.hpp"
#include "train/distributed/grid.hpp"

namespace tilewise {

/// The predicted time and memory of a training step on the busiest rank of a `RankGrid`.
struct StepEstimate {
  /// The estimate for asynchronous SGD, after Oyama et al. (2016).
  struct Asynchronous {
    double epoch_seconds = 0;
    double mini_batch = 0;
    double staleness = 0;  ///< How many updates old a gradient's weights are when it is applied.
  };

  double message_seconds() const { return halo_seconds + statistic_seconds + gradient_seconds; }
  double seconds() const { return layer_seconds + message_seconds() + update_seconds; }
  double epoch_seconds() const { return static_cast<double>(steps_per_epoch) * seconds(); }

  RankGrid grid;
  bool exchanges_halos = false;
  double layer_seconds = 0;
  // Communication counts only where it does not overlap with computation.
  double halo_seconds = 0;
  double statistic_seconds = 0;
  double gradient_seconds = 0;
  double update_seconds = 0;
  Index peak_bytes = 0;
  Index memory = 0;  ///< The budget.
  Index steps_per_epoch = 0;
  std::optional<Asynchronous> asynchronous;  ///< Set only if each replica is one rank.
  /// Whether the estimate is for more ranks than the cluster was measured with, or for another
  /// device.
  bool is_extrapolated = false;
};

/// It leaves the setup configured for the grid. Fails if the budget is too small.
StepEstimate estimate_step(const TrainingSetup& setup, const RankGrid& grid, const Cluster& cluster,
                           const Resources& resources);

/// Returns the few grids that are worth estimating. The result is empty if none is valid.
std::vector<RankGrid> likely_grids(const TrainingSetup& setup, int ranks);
/// Estimates the grids that fit the budget, fastest first. Fails if there are some, and none fits.
std::vector<StepEstimate> estimate_grids(const TrainingSetup& setup,
                                         std::span<const RankGrid> grids, const Cluster& cluster,
                                         const Resources& resources);

}  // namespace tilewise
