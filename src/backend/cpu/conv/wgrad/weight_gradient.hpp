#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// The layer must be a `ConvBackwardWeights`.
std::vector<AlgorithmInfo> weight_gradient_algorithms(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_weight_gradient(Job& job, const Layer& layer, Algorithm algorithm);

}  // namespace tilewise::cpu
