#pragma once

#include "train/checkpoint.hpp"

namespace tilewise {

struct TrainingOptions {
  bool resume = false;  ///< From the checkpoint, if there is one.
  bool overwrite = false;
  /// Gets all epochs so far, and how many there will be.
  std::function<void(std::span<const EpochRecord>, Index)> on_epoch;
};

struct TrainingResult {
  std::filesystem::path model;
  Index parameters = 0;  ///< The values that learnt.
  std::vector<EpochRecord> epochs;
  Report report;
};

/// Trains to the end, and writes the model. `file` is the model that the config names, if it does.
TrainingResult train(TrainingConfig config, std::optional<ModelFile> file,
                     const TrainingOptions& options, const Resources& resources);

}  // namespace tilewise
