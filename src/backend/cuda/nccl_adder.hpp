#pragma once

#include "backend/cuda/gpu.hpp"
#include "backend/device.hpp"

namespace tilewise::cuda {

/// As `Device::adder`. It charges the budget for `most` floats.
Device::Adder nccl_adder(const Gpu& gpu, Budget& budget, Group& group, Index most);

}  // namespace tilewise::cuda
