#pragma once

#include "commands/command_options.hpp"
#include "train/distributed/step_estimate.hpp"
#include "train/training.hpp"

namespace tilewise {

/// Trains as a config file says. The model's own defaults fill in the keys that it leaves out.
TrainingResult train_from(const std::filesystem::path& path, const TrainingOptions& options,
                          const Resources& resources);

struct TrainingEstimate {
  Cluster cluster;
  /// An estimate for each `RankGrid` of the requested number of ranks, fastest first.
  std::vector<StepEstimate> grids;
  /// The fastest grid for each power-of-two number of ranks. Only set if a plot was drawn.
  std::vector<StepEstimate> scaling;
};

/// Predicts a config's training time for the settings' ranks, grid and cluster, and draws any plot.
TrainingEstimate estimate_training(const std::filesystem::path& path,
                                   const CommandSettings& settings);

/// Spells an option as its key if a training config has one, and otherwise as a flag.
std::string as_config_key(const OptionRef& option);

}  // namespace tilewise
