#pragma once

#include "backend/device.hpp"

// Winograd's F(4 x 4, 3 x 3): a quarter of direct convolution's multiplications, for weights that
// take four times the memory.

namespace tilewise::cpu {

bool suits_winograd(const Convolution& op);
Method winograd_method(const Convolution& op, int threads);
std::unique_ptr<Kernel> prepare_winograd(Job& job, const Convolution& op);

}  // namespace tilewise::cpu
