#pragma once

#include "backend/cuda/queue.hpp"

// Every layer but convolutions and their weight gradients. Each has one algorithm.

namespace tilewise::cuda {

AlgorithmInfo memory_bound_algorithm(Queue& queue, const Layer& layer);
Launches memory_bound_launches(Queue& queue, const Layer& layer, Constants& constants);

}  // namespace tilewise::cuda
