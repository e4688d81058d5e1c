#pragma once

#include "train/learner.hpp"
#include "train/models/trainee.hpp"

namespace tilewise {

/// All that a config comes to: the examples, the model and the loss, checked against each other.
/// Making it reads no image, and masks only if their values must tell what they mean.
class Course {
 public:
  /// What float masks of whole numbers are, unless the config names a loss.
  enum class FloatMasks { classes, values };

  /// `file` is the model that the config names, if it does.
  Course(TrainingConfig given, std::optional<ModelFile> file, const Resources& resources,
         FloatMasks float_masks = FloatMasks::classes);
  Course(const Course&) = delete;

  Index steps_per_epoch() const {
    return ceil_div(training->examples().count, config.samples_per_step());
  }
  /// The samples that batch norms in training mode see together, whichever ranks have them. 0 if
  /// each feed stands alone.
  Index coupled_batch() const;
  std::vector<Feeder*> feeders() const;
  /// Each class's name, or else its number. None for a regression.
  std::vector<std::string> classes() const;
  /// The examples for training and for validation, whose pictures may be replaced by equal ones.
  std::span<Examples> splits() { return splits_; }

  TrainingConfig config;  ///< With the names of the classes, or of a regression's outputs.
  Criterion criterion;
  std::unique_ptr<Trainee> trainee;
  std::unique_ptr<Learner> learner;
  std::unique_ptr<Feeder> training;
  std::unique_ptr<Feeder> validation;  ///< Null if there is none.
  std::vector<std::string> warnings;
  bool has_float_classes = false;  ///< Its masks are floats, and their values chose the loss.

 private:
  void describe_preprocessing();
  void read_splits(const std::vector<Index>& model_input, const Resources& resources);
  void match_columns();
  void settle_targets(FloatMasks float_masks, const Resources& resources);
  void name_outputs();
  ModelFile built_model() const;

  std::array<Examples, 2> splits_;
  std::vector<std::string> mask_classes_;  // The masks' own names, unless the config lists some.
};

}  // namespace tilewise
