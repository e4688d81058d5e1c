#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Convolution by Winograd's schemes, or by the FFT, where a kernel's planes are square and have
/// no stride.
std::vector<Method> winograd_methods(const Convolution& op, int threads);
/// Null if the algorithm is none of those.
std::unique_ptr<Kernel> prepare_winograd(Job& job, const Convolution& op, Algorithm algorithm);

}  // namespace tilewise::cpu
