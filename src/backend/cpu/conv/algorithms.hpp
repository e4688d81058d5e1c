#pragma once

#include "backend/device.hpp"

// The CPU's algorithms for convolutions and their weight gradients. Each has a file of its own.

namespace tilewise::cpu {

// Convolution of every kind: strided, dilated, grouped, depthwise and transposed.

AlgorithmInfo direct_algorithm(const Layer& layer);
std::unique_ptr<Kernel> prepare_direct(Job& job, const Convolution& op);

/// Convolution as one GEMM, on a copy of each output's window (im2col).
std::vector<AlgorithmInfo> gemm_algorithms(const Convolution& op, Precision precision);
/// Returns null for an algorithm that `gemm_algorithms` does not list.
std::unique_ptr<Kernel> prepare_gemm(Job& job, const Convolution& op, Algorithm algorithm);

/// Channels-first convolution, for layers with too few channels to fill a vector.
std::vector<AlgorithmInfo> planar_algorithms(const Convolution& op);
/// Returns null for an algorithm that `planar_algorithms` does not list.
std::unique_ptr<Kernel> prepare_planar(Job& job, const Convolution& op, Algorithm algorithm);

// For a layer of a few pixels, packing the weights takes longer than using them. This algorithm
// reads them, and writes their gradient, in the model's own layout.

inline constexpr Algorithm kUnpacked = "unpacked";

/// Adds this algorithm if it suits the convolution or weight gradient. It goes first if it is no
/// slower even once the others are prepared.
void add_unpacked_algorithm(const Layer& layer, std::vector<AlgorithmInfo>& infos);
std::unique_ptr<Kernel> prepare_unpacked(const Op& op);

/// Winograd and FFT convolution, where a kernel's planes are square and have no stride.
std::vector<AlgorithmInfo> winograd_algorithms(const Convolution& op, Precision precision);
/// Returns null for an algorithm that `winograd_algorithms` does not list.
std::unique_ptr<Kernel> prepare_winograd(Job& job, const Convolution& op, Algorithm algorithm);

/// The layer must be a `ConvBackwardWeights`.
std::vector<AlgorithmInfo> weight_gradient_algorithms(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_weight_gradient(Job& job, const Layer& layer, Algorithm algorithm);

}  // namespace tilewise::cpu
