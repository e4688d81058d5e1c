#pragma once

#include "model/model_file.hpp"
#include "train/config.hpp"

namespace tilewise {

/// The built-in model that the config names, with fresh weights, for images like this one.
ModelFile build_model(const ModelConfig& config, const ArrayInfo& image, int outputs,
                      RandomKey key);

}  // namespace tilewise
