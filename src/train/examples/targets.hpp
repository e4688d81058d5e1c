#pragma once

#include "train/data/data_set.hpp"
#include "train/examples/examples.hpp"

// What the targets mean, and whether they suit the model and the loss.

namespace tilewise {

/// How a model's scores are compared with the targets.
struct Criterion {
  /// Whether a target is one label for several scores, and not a value for each.
  bool has_labels() const { return target_channels < outputs; }

  Loss loss;
  int outputs = 1;
  int target_channels = 1;
  bool is_dense = false;  ///< The targets are masks.
};

/// Whether the targets are classes, unless the loss says otherwise.
bool has_labels(const Examples& examples);

/// How many outputs a model should have. `in_masks` gives each label that the masks hold, with its
/// first example, and is called only if the number is not known otherwise.
int outputs_for(const TrainingConfig& config, const Examples& examples,
                std::span<const std::string> classes,
                const std::function<std::map<double, Index>()>& in_masks);

/// Fails if the loss, the targets and the count of outputs do not go together.
Criterion criterion_for(const TrainingConfig& config, const Examples& examples, int outputs);

/// Fails for the first label or value that is out of range.
void check_values(const Examples& examples, const Criterion& criterion);
/// Call it after `check_values`. Returns a warning if a class has only one example.
std::optional<std::string> rare_class(const Examples& examples, const Criterion& criterion,
                                      std::span<const std::string> classes);
/// As `check_values` for masks, which it reads. Returns the value that stands for 1, which is 255
/// if there are two classes and the masks are black and white.
double check_masks(const Examples& examples, const Criterion& criterion, const JobRunner& run);

}  // namespace tilewise
