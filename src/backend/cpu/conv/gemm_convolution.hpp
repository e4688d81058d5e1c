#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Convolution as one GEMM, on a copy of each output's window (im2col).
std::vector<AlgorithmInfo> gemm_algorithms(const Convolution& op, Precision precision, int threads);
/// Returns null for an algorithm that `gemm_algorithms` does not list.
std::unique_ptr<Kernel> prepare_gemm(Job& job, const Convolution& op, Algorithm algorithm);

}  // namespace tilewise::cpu
