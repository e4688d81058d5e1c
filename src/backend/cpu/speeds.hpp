#pragma once

// Rough speeds of one core. They only rank plans against each other.

namespace tilewise::cpu {

inline constexpr double kMultiplyAddsPerSecond = 40e9;
inline constexpr double kBytesPerSecond = 8e9;
inline constexpr double kSecondsPerCall = 10e-6;

}  // namespace tilewise::cpu
