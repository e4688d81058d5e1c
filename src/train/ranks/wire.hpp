#pragma once

#include <span>

#include "train/config.hpp"

// Gradients in small floats, with 5 bits of exponent. A run of them begins with a float32 that
// scales the largest to near the top of their range.

namespace tilewise {

Index wire_bytes(ClusterConfig::Wire wire, Index values);

/// Leaves in `values` what rounding took from them.
void encode_for_wire(ClusterConfig::Wire wire, std::span<float> values, std::byte* to);
/// If one of the encoded values was not finite, none of these will be.
void add_from_wire(ClusterConfig::Wire wire, const std::byte* from, std::span<float> sums);

}  // namespace tilewise
