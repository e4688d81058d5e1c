#pragma once

#include "train/execution/graph_runner.hpp"
#include "train/metrics.hpp"
#include "train/models/trainable_model.hpp"

// A checkpoint is a safetensors file. Its metadata holds a version, a checksum and the state.

namespace tilewise {

struct EpochRecord {
  Index step = 0;  ///< The steps taken by its end.
  double loss = 0;
  double seconds = 0;  ///< Since the run began.
  Metrics validation;
};

/// How often each value was seen.
using Histogram = std::map<Index, Index>;

/// What asynchronous updates were made of.
struct AsyncStats {
  Histogram mini_batches;  ///< The samples in an update.
  Histogram staleness;     ///< The updates between a gradient's weights and its own.
};

/// All of a run but its tensors, before a step.
struct TrainingState {
  std::map<std::string, std::string> settings;  ///< The settings that must not change on resuming.
  std::map<std::string, std::string> digests;   ///< Digests of the data. See DataFiles.
  Index step = 0;
  Index updates = 0;  ///< One for each step, unless they are asynchronous.
  AsyncStats async_stats;
  std::vector<EpochRecord> epochs;
  // These sums cover the epoch so far.
  double loss_sum = 0;
  double loss_weight = 0;
  double seconds = 0;
  Index log_bytes = 0;
  // Schedules follow from these, and the order of every sum from the schedules.
  Index memory = 0;
  int threads = 0;
  PlanBasis basis;
  std::string device;
  std::string grid;
};

/// Tensors that are not parameters of the model are written as lists.
void write_checkpoint(const File& file, const TrainingState& state, const NamedValues& tensors,
                      const ModelFile& model);

class Checkpoint {
 public:
  /// Reads the state. Fails if the file is damaged, or of a later version.
  explicit Checkpoint(const std::filesystem::path& path);

  const TrainingState& state() const { return state_; }
  /// Fails unless the file has exactly these tensors, whole.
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
