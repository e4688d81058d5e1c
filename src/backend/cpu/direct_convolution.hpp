#pragma once

#include "backend/device.hpp"

// Any convolution, transposed or not, on oneDNN. `extent` is the size of the whole output.

namespace tilewise::cpu {

Method direct_method(const Convolution& op, const Extent& extent, int threads);
std::unique_ptr<Kernel> prepare_direct(Job& job, const Convolution& op, const Extent& extent);

}  // namespace tilewise::cpu
