#pragma once

#include "core/budget.hpp"

// The analytical model's speeds for one core. Calibration scales each algorithm's times.

namespace tilewise::cpu {

inline constexpr double kSecondsPerCall = 3e-6;
/// The most weights that stay in a core's own cache beside the pixels.
inline constexpr Index kOwnCacheBytes = 384 * kKiB;

inline double seconds_to_multiply(double products, Index lanes) {
  return products / (5.5e9 * static_cast<double>(lanes));
}

/// Through the cache that the cores share.
inline double seconds_to_move(double bytes) { return bytes / 25e9; }
inline double seconds_to_move(Index bytes) { return seconds_to_move(static_cast<double>(bytes)); }

}  // namespace tilewise::cpu
