#pragma once

#include <span>

#include "train/config.hpp"

// Gradients as 8- or 16-bit floats, with 5 bits of exponent. A run of them begins with a float32
// that scales the largest to near the top of their range.

namespace tilewise {

Index compressed_bytes(ClusterConfig::GradientType type, Index values);

/// Leaves in `values` what rounding took from them.
void compress_gradients(ClusterConfig::GradientType type, std::span<float> values, std::byte* to);
/// If one of the encoded values was not finite, none of these will be.
void add_decompressed(ClusterConfig::GradientType type, const std::byte* from,
                      std::span<float> sums);

}  // namespace tilewise
