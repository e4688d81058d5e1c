#pragma once

#include "model/model_file.hpp"

namespace tilewise::cli {

/// A tiny U-Net whose weights are set, not trained. From RGB in 0..1 it scores four classes: glass,
/// stroma, nucleus, and a region crowded with nuclei.
std::shared_ptr<const ModelFile> demo_model();

}  // namespace tilewise::cli
