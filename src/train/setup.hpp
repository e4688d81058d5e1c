#pragma once

#include "train/models/trainable_model.hpp"
#include "train/trainer.hpp"

namespace tilewise {

/// The examples, the model and the loss that a config describes, checked against each other. Making
/// it reads no image, and masks only if their values must show whether they are classes.
class TrainingSetup {
 public:
  /// How float masks that hold only whole numbers are interpreted, unless the config names a loss.
  enum class FloatMasks { classes, values };

  /// `file` is the model that the config names, if it does.
  TrainingSetup(TrainingConfig given, std::optional<ModelFile> file, const Resources& resources,
                FloatMasks float_masks = FloatMasks::classes);
  TrainingSetup(const TrainingSetup&) = delete;

  Index steps_per_epoch() const {
    return ceil_div(training->examples().count, config.samples_per_step());
  }
  /// Returns the size of the batch over which batch norms synchronise their statistics across
  /// ranks, as in SyncBatchNorm, or 0 if each micro-batch is independent.
  Index sync_batch_size() const;
  std::vector<BatchProducer*> producers() const;
  /// Each class's name, or else its number. None for a regression.
  std::vector<std::string> classes() const;
  /// Returns the examples for training and for validation, whose images may be replaced by equal
  /// ones.
  std::span<Examples> splits() { return splits_; }

  TrainingConfig config;  ///< With the names of the classes, or of a regression's outputs.
  Criterion criterion;
  std::unique_ptr<TrainableModel> model;
  std::unique_ptr<Trainer> trainer;
  std::unique_ptr<BatchProducer> training;
  std::unique_ptr<BatchProducer> validation;  ///< Null if there is none.
  std::vector<std::string> warnings;
  bool has_float_classes = false;  ///< Its masks are floats, and their values chose the loss.

 private:
  void describe_preprocessing();
  void read_splits(const std::vector<Index>& model_input, const Resources& resources);
  void match_columns();
  void resolve_targets(FloatMasks float_masks, const Resources& resources);
  void name_outputs();
  ModelFile built_model() const;

  std::array<Examples, 2> splits_;
  std::vector<std::string> mask_classes_;  // The masks' own names, unless the config lists some.
};

}  // namespace tilewise
