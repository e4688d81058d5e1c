#pragma once

#include "core/box.hpp"

// Rough speeds of one core. They only rank plans against each other.

namespace tilewise::cpu {

inline double multiply_adds_per_second(Index lanes) { return 5.5e9 * static_cast<double>(lanes); }
inline constexpr double kBytesPerSecond = 25e9;
inline constexpr double kSecondsPerCall = 8e-6;

}  // namespace tilewise::cpu
