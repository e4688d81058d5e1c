#pragma once

#include "backend/cuda/queue.hpp"

// For a Convolution or a ConvBackwardWeights. The first algorithm is a kernel of our own, which
// needs no workspace. Most others pack their operands for one algorithm of cuDNN or cuBLAS.

namespace tilewise::cuda {

std::vector<AlgorithmInfo> convolution_algorithms(Queue& queue, const Layer& layer);
Launches convolution_launches(Queue& queue, const Layer& layer, Algorithm algorithm,
                              Constants& constants);

}  // namespace tilewise::cuda
