#pragma once

#include "backend/cuda/gpu.hpp"
#include "backend/device.hpp"

namespace tilewise::cuda {

/// Implements `Device::make_all_reduce`. It charges the budget for `max_values` floats.
Device::AllReduce nccl_all_reduce(const Gpu& gpu, Budget& budget, ProcessGroup& group,
                                  Index max_values);

}  // namespace tilewise::cuda
