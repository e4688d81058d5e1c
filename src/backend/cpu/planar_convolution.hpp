#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// For convolutions with too few channels to fill a vector.
std::vector<Method> planar_methods(const Convolution& op, int threads);
/// Null for another's algorithm.
std::unique_ptr<Kernel> prepare_planar(Job& job, const Convolution& op, Algorithm algorithm);

}  // namespace tilewise::cpu
