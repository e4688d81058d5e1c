#pragma once

#include "backend/cuda/queue.hpp"

// Our own Winograd transforms around cuBLAS. They read and write the ring buffers, so nothing is
// packed.

namespace tilewise::cuda {

inline constexpr Algorithm kWinograd = "cublas-winograd";

/// For a Convolution in float32, of one group, whose planes are 3 x 3 and have no stride.
std::optional<AlgorithmInfo> winograd_algorithm(Queue& queue, const Layer& layer);
Launches winograd_launches(Queue& queue, const Layer& layer, Constants& constants);

}  // namespace tilewise::cuda
