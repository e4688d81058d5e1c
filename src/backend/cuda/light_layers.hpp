#pragma once

#include "backend/cuda/queue.hpp"

// Every layer but convolutions and their gradients by the weights. Each has one method.

namespace tilewise::cuda {

Method light_method(Queue& queue, const Layer& layer);
Launches light_launches(Queue& queue, const Layer& layer, Constants& constants);

}  // namespace tilewise::cuda
