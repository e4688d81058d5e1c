#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Channels-first convolution, for layers with too few channels to fill a vector.
std::vector<AlgorithmInfo> planar_algorithms(const Convolution& op, int threads);
/// Returns null for an algorithm that `planar_algorithms` does not list.
std::unique_ptr<Kernel> prepare_planar(Job& job, const Convolution& op, Algorithm algorithm);

}  // namespace tilewise::cpu
