#pragma once

#include "train/training.hpp"

namespace tilewise {

/// Runs a config file. A model's own defaults stand in for what that leaves out.
TrainingResult train_from(const std::filesystem::path& path, const TrainingOptions& options,
                          const Resources& resources);

}  // namespace tilewise
