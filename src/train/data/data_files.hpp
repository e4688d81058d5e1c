#pragma once

#include "io/read/input_watch.hpp"
#include "train/setup.hpp"

namespace tilewise {

/// The files that a run learns from, which must stay as they are until it has finished.
class DataFiles {
 public:
  /// Begins to watch the CSV tables of examples and the model, so make it before they are read.
  explicit DataFiles(const TrainingConfig& config);

  /// Adds the files of all examples, and computes the digests. It polls `resources.cancelled`.
  void add_examples(TrainingSetup& setup, const Resources& resources);

  /// Returns two digests for each split, of its targets and of its files in example order. They do
  /// not depend on where the files are.
  const std::map<std::string, std::string>& digests() const { return digests_; }
  /// Fails unless a checkpoint's digests are the same. A checkpoint that has none is accepted.
  void check_resumes(const TrainingConfig& config,
                     const std::map<std::string, std::string>& earlier) const;
  /// Fails if a file has changed since it was added.
  void check_unchanged() const { watch_.check(); }

 private:
  InputWatch watch_;
  std::map<std::string, std::string> digests_;
};

}  // namespace tilewise
