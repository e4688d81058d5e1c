#pragma once

#include "commands/commands.hpp"

// Runs a sample of an image through a model exactly, and in each cheaper way.

namespace tilewise {

struct Comparison {
  struct Way {
    std::string flags;  ///< Those that choose it, in the caller's wording.
    double seconds = 0;
    /// The largest difference from the first way, over that one's largest magnitude. It is unset if
    /// the model gives labels.
    std::optional<double> error;
    double changed_share = 0;  ///< The share of the labels that differ from the first way's.
    std::string refusal;       ///< If it is not empty, why this way cannot run.
  };

  std::vector<Index> crop;  ///< The sample, as `Geometry::crop` takes it.
  std::vector<Way> ways;    ///< The first is float32, with the model's own choice of windows.
  Report report;            ///< That of the first way.
};

/// The sample is the settings' crop, or else a part with much contrast. Their window is the size of
/// the windows to try, and their threshold decides labels.
Comparison compare(const Model& model, const std::filesystem::path& input, Settings settings);

}  // namespace tilewise
