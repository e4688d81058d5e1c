#pragma once

#include "core/budget.hpp"

// What a file may claim. Each is far above real data, and is checked before anything is allocated.

namespace tilewise {

inline constexpr Index kLargestChunk = 2 * kGiB;  ///< A tile or a chunk, decoded.
inline constexpr Index kLargestXml = 64 * kMiB;
inline constexpr Index kLargestJson = 16 * kMiB;
inline constexpr int kDeepestJson = 64;
inline constexpr Index kMostDirectories = 1'000'000;  ///< Of a TIFF, and planes that it names.
inline constexpr Index kMostSeries = 100'000;
inline constexpr Index kMostLevels = 64;
inline constexpr Index kMostSides = 32;  ///< Of a stored array.

}  // namespace tilewise
