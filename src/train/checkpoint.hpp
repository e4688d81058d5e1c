#pragma once

#include "train/execution/graph_runner.hpp"
#include "train/metrics.hpp"
#include "train/models/trainable_model.hpp"

// A checkpoint is a safetensors file. Its metadata holds a version, a checksum and the state.

namespace tilewise {

struct EpochRecord {
  Index step = 0;  ///< The training steps taken by the end of the epoch.
  double loss = 0;
  double seconds = 0;  ///< Since the run began.
  Metrics validation;
};

/// How often each value was seen.
using Histogram = std::map<Index, Index>;

/// Statistics of asynchronous SGD.
struct AsyncStats {
  Histogram mini_batches;  ///< The samples in an update.
  Histogram staleness;     ///< How many updates old a gradient's weights were when it was applied.
};

/// The state of a training run between two training steps, apart from its tensors.
struct TrainingState {
  std::map<std::string, std::string> settings;  ///< The settings that must not change on resuming.
  std::map<std::string, std::string> digests;   ///< Digests of the data. See DataFiles.
  Index step = 0;
  Index updates = 0;  ///< Optimiser updates: one for each step, unless SGD is asynchronous.
  AsyncStats async_stats;
  std::vector<EpochRecord> epochs;
  // These sums cover the epoch so far.
  double loss_sum = 0;
  double loss_weight = 0;
  double seconds = 0;
  Index log_bytes = 0;
  // The planner's inputs. They fix the order of every sum, so a resumed run is bit-identical.
  Index memory = 0;
  int threads = 0;
  PlanBasis basis;
  std::string device;
  std::string grid;  ///< How the ranks divide the work, as `RankGrid::to_text` gives it.
};

/// Tensors that are not parameters of the model are written as 1-D tensors.
void write_checkpoint(const File& file, const TrainingState& state, const NamedValues& tensors,
                      const ModelFile& model);

class Checkpoint {
 public:
  /// Reads the state. Fails if the file is damaged, or of a later version.
  explicit Checkpoint(const std::filesystem::path& path);

  const TrainingState& state() const { return state_; }
  /// Fails unless the file has exactly these tensors, undamaged.
  void read(const NamedValues& tensors) const;

 private:
  [[noreturn]] void refuse(std::string_view problem) const;

  File file_;
  TrainingState state_;
  std::map<std::string, Interval> ranges_;
  std::string state_text_;
  std::string checksum_;
};

}  // namespace tilewise
