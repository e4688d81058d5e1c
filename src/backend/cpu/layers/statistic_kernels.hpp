#pragma once

#include "backend/cpu/layers/row_kernels.hpp"

// The SIMD loops of layers that compute statistics, or apply them.

namespace tilewise::cpu {

/// Adds a row to each channel's total. For moments, the totals of the squares follow those.
void accumulate(GlobalPool::Kind kind, const Row& in, double* totals);
/// Accumulates `GlobalPool::Kind::products`. The moments may be null.
void accumulate_products(const Row& first, const Row& second, const float* moments, double* totals);

void apply(const ChannelPool& op, const Row& in, const Row& out);
/// Uses the moments of each pixel's own channels.
void apply(const Normalize& op, const Row& in, const Row& out);
void apply(const Normalize& op, const Row& in, const float* moments, const Row& out);

}  // namespace tilewise::cpu
