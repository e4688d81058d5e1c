#pragma once

#include "backend/device.hpp"

// The kernels of every operator but convolution. They are memory-bound.

namespace tilewise::cpu {

AlgorithmInfo memory_bound_algorithm(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_memory_bound(Job& job, const Layer& layer);

}  // namespace tilewise::cpu
