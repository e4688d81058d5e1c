#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Convolution as one matrix product, on a copy of each output's window (im2col).
std::vector<Method> gemm_methods(const Convolution& op, Precision precision, int threads);
/// Null if the algorithm is none of those.
std::unique_ptr<Kernel> prepare_gemm(Job& job, const Convolution& op, Algorithm algorithm);

}  // namespace tilewise::cpu
