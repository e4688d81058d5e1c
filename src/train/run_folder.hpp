#pragma once

#include "train/checkpoint.hpp"

namespace tilewise {

struct StepRecord {
  Index step = 0;  ///< The training step and the epoch count from 1.
  Index epoch = 0;
  double learning_rate = 0;
  double loss = 0;
  double gradient_norm = 0;
  double seconds = 0;  ///< Since the run began.
};

/// The files of a training run. The log of training steps is appended to. The others are replaced
/// atomically.
class RunFolder {
 public:
  static std::filesystem::path checkpoint_in(const std::filesystem::path& folder);
  static std::filesystem::path model_in(const std::filesystem::path& folder);
  /// Fails if the run would replace one of its inputs, an earlier run that is to be kept, or a
  /// file that no run wrote.
  static void check(const TrainingConfig& config, bool resume, bool overwrite);

  /// Makes the folder, and locks it.
  explicit RunFolder(std::filesystem::path path);

  /// Renames the files of a run that is overwritten, which stay until this one has finished.
  void set_earlier_run_aside() const;
  void drop_earlier_run() const;

  /// Truncates the logs to this state, which must be the checkpoint's.
  void rewind(const TrainingState& state);
  void save(TrainingState& state, const NamedValues& tensors, const ModelFile& model) const;
  void log(const StepRecord& record);
  void log(std::span<const EpochRecord> epochs) const;
  void log(const AsyncStats& seen) const;
  void export_model(const TrainableModel& trainable, const DataConfig& data) const;

 private:
  std::filesystem::path earlier(const char* name) const;
  /// The new file has the permissions of the one that it replaces, or else of the earlier run's.
  void replace(const char* name, const std::function<void(const File&)>& write) const;
  void replace(const char* name, std::string_view content) const;

  std::filesystem::path path_;
  File lock_;
  std::optional<File> steps_;
  Index log_bytes_ = 0;
};

}  // namespace tilewise
