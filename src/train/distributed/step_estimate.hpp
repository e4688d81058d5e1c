#pragma once

#include "train/distributed/cluster.hpp"
#include "train/distributed/grid.hpp"

namespace tilewise {

/// What a training step is predicted to take on the busiest rank of a grid.
struct StepEstimate {
  /// Workers that do not wait for each other, after Oyama et al. (2016).
  struct Asynchronous {
    double epoch_seconds = 0;
    double mini_batch = 0;
    double staleness = 0;
  };

  double message_seconds() const { return halo_seconds + statistic_seconds + gradient_seconds; }
  double seconds() const { return layer_seconds + message_seconds() + update_seconds; }
  double epoch_seconds() const { return static_cast<double>(steps_per_epoch) * seconds(); }

  RankGrid grid;
  bool exchanges_halos = false;
  double layer_seconds = 0;
  // Messages count only as far as the layers do not hide them.
  double halo_seconds = 0;
  double statistic_seconds = 0;
  double gradient_seconds = 0;
  double update_seconds = 0;
  Index peak_bytes = 0;
  Index memory = 0;  ///< The budget.
  Index steps_per_epoch = 0;
  std::optional<Asynchronous> asynchronous;  ///< Only if no sample is cut.
  /// It rests on more ranks than the cluster was measured with, or on another device.
  bool is_extrapolated = false;
};

/// It leaves the setup configured for the grid. Fails if the budget is too small.
StepEstimate estimate_step(const TrainingSetup& setup, const RankGrid& grid, const Cluster& cluster,
                           const Resources& resources);

/// The few grids that are worth predicting. None if none is valid.
std::vector<RankGrid> likely_grids(const TrainingSetup& setup, int ranks);
/// Estimates the grids that fit the budget, fastest first. Fails if there are some, and none fits.
std::vector<StepEstimate> estimate_grids(const TrainingSetup& setup,
                                         std::span<const RankGrid> grids, const Cluster& cluster,
                                         const Resources& resources);

}  // namespace tilewise
