#pragma once

#include "backend/device.hpp"

// Convolution of every kind: strided, dilated, grouped, depthwise and transposed.

namespace tilewise::cpu {

AlgorithmInfo direct_algorithm(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_direct(Job& job, const Convolution& op);

}  // namespace tilewise::cpu
