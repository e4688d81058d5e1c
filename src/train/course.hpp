#pragma once

#include "train/learner.hpp"
#include "train/models/trainee.hpp"

namespace tilewise {

/// All that a config comes to: the examples, the model and the loss, checked against each other.
/// Making it reads no pixel.
class Course {
 public:
  /// `file` is the model that the config names, if it does.
  Course(TrainingConfig given, std::optional<ModelFile> file, const Resources& resources);
  Course(const Course&) = delete;

  Index steps_per_epoch() const {
    return ceil_div(training->examples().count, config.samples_per_step());
  }
  /// The samples that batch norms in training mode see together, whichever ranks have them. 0 if
  /// each feed stands alone.
  Index coupled_batch() const;
  std::vector<Feeder*> feeders() const;
  /// The examples for training and for validation, whose pictures may be replaced by equal ones.
  std::span<Examples> splits() { return splits_; }

  TrainingConfig config;  ///< With the names of the classes.
  Criterion criterion;
  std::unique_ptr<Trainee> trainee;
  std::unique_ptr<Learner> learner;
  std::unique_ptr<Feeder> training;
  std::unique_ptr<Feeder> validation;  ///< Null if there is none.
  std::vector<std::string> warnings;

 private:
  void warn_of_preprocessing();
  void read_splits(const Resources& resources);
  ModelFile built_model() const;

  std::array<Examples, 2> splits_;
};

}  // namespace tilewise
