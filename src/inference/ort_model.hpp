#pragma once

#include "inference/patch_model.hpp"

namespace tilewise {

/// Runs the model on ONNX Runtime. `reason` says why our executor cannot.
std::unique_ptr<PatchModel> ort_model(const Inference& inference, const Extent& extent,
                                      std::string reason);

}  // namespace tilewise
