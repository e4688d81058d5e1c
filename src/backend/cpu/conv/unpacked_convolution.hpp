#pragma once

#include "backend/device.hpp"

// For a layer of a few pixels, packing the weights takes longer than using them. This algorithm
// reads them, and writes their gradient, in the model's own layout.

namespace tilewise::cpu {

inline constexpr Algorithm kUnpacked = "unpacked";

/// Adds this algorithm if it suits the convolution or weight gradient. It goes first if it is no
/// slower even once the others are prepared.
void add_unpacked_algorithm(const Layer& layer, int threads, std::vector<AlgorithmInfo>& methods);
std::unique_ptr<Kernel> prepare_unpacked(Job& job, const Op& op);

}  // namespace tilewise::cpu
