#pragma once

#include "train/checkpoint.hpp"
#include "train/distributed/grid.hpp"

namespace tilewise {

struct TrainingOptions {
  bool resume = false;  ///< From the checkpoint, if there is one.
  bool overwrite = false;
  /// Called after each epoch, with the records so far and the total number of epochs.
  std::function<void(std::span<const EpochRecord>, Index)> on_epoch;
  ProcessGroup* group =
      &ProcessGroup::self();     ///< All of its ranks must train. Its root writes the files.
  std::optional<RankGrid> grid;  ///< Unset: the one that is predicted to be fastest.
  /// Gets `TrainingResult::classes` before the first training step, if there are any.
  std::function<void(std::span<const std::string>)> on_classes;
};

struct TrainingResult {
  std::filesystem::path model;
  Index parameters = 0;  ///< The number of trainable values.
  std::vector<EpochRecord> epochs;
  RankGrid grid;
  bool exchanged_halos = false;
  AsyncStats async_stats;
  std::vector<std::string> classes;  ///< Their names, or else their numbers. None for a regression.
  // The rest describe this rank alone.
  Report report;
  Index activation_bytes = 0;
  Index gradient_bytes_sent = 0;
  Index cache_bytes = 0;
  Index bytes_past_cache = 0;  ///< The bytes of pixels that missed the cache.
};

/// Trains to the end, and writes the model. `file` is the model that the config names, if it does.
TrainingResult train(TrainingConfig config, std::optional<ModelFile> file,
                     const TrainingOptions& options, const Resources& resources);

}  // namespace tilewise
