#pragma once

#include "backend/device.hpp"

// For a layer of a few pixels, packing the weights takes longer than using them. This algorithm
// reads them, and writes their gradient, in the model's own layout.

namespace tilewise::cpu {

inline constexpr Algorithm kUnpacked = "unpacked";

/// Adds it if it suits this convolution or filter gradient: in front, if it is no slower even once
/// the others are prepared.
void offer_unpacked(const Layer& layer, int threads, std::vector<Method>& methods);
std::unique_ptr<Kernel> prepare_unpacked(Job& job, const Op& op);

}  // namespace tilewise::cpu
