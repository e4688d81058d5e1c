#pragma once

#include "stream/patch_model.hpp"

namespace tilewise {

/// The model on ONNX Runtime. `reason` is why it is not on our executor.
std::unique_ptr<PatchModel> runtime_model(const Inference& inference, const Extent& extent,
                                          std::string reason);

}  // namespace tilewise
