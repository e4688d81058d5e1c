#pragma once

#include "memory/budget.hpp"
#include "platform/machine.hpp"

// One core's speeds, from which the times in `AlgorithmInfo` are estimated. `calibrate_algorithms`
// measures a scale for each algorithm's times.

namespace tilewise::cpu {

inline constexpr double kSecondsPerCall = 4e-7;
/// Up to this size, weights arrive from the cache as fast as they are used.
inline Index cached_weight_bytes() { return cache_sizes().l3 * 3 / 32; }
/// The inputs and outputs of one block of a convolution take this much of the L2 cache, which
/// leaves the rest to the weights.
inline Index conv_block_bytes() { return cache_sizes().l2 / 8; }

inline double seconds_to_multiply(double products, Index lanes) {
  return products / (6.5e9 * static_cast<double>(lanes));
}

/// The time to fetch from the cache that the cores share.
inline double seconds_to_move(double bytes) { return bytes / 25e9; }
inline double seconds_to_move(Index bytes) { return seconds_to_move(static_cast<double>(bytes)); }

/// The time to load or store so many floats in the core's own cache.
inline double seconds_to_touch(double floats) { return floats / 25e9; }

}  // namespace tilewise::cpu
