#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Winograd and FFT convolution, where a kernel's planes are square and have no stride.
std::vector<AlgorithmInfo> winograd_algorithms(const Convolution& op, int threads);
/// Returns null for an algorithm that `winograd_algorithms` does not list.
std::unique_ptr<Kernel> prepare_winograd(Job& job, const Convolution& op, Algorithm algorithm);

}  // namespace tilewise::cpu
