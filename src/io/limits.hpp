#pragma once

#include "base/bytes.hpp"

// Limits on the sizes that a file may declare. Each is far above real data, and is checked before
// anything is allocated.

namespace tilewise {

inline constexpr Index kMaxChunkBytes = 2 * kGiB;  ///< A tile or a chunk, decoded.
inline constexpr Index kMaxXmlBytes = 64 * kMiB;
inline constexpr Index kMaxJsonBytes = 16 * kMiB;
inline constexpr int kMaxJsonDepth = 64;
/// The limit on a TIFF's directories, and on the planes that its metadata declares.
inline constexpr Index kMaxDirectories = 1'000'000;
inline constexpr Index kMaxSeries = 100'000;  ///< The images in one file.
inline constexpr Index kMaxLevels = 64;       ///< The resolutions of a pyramid.
inline constexpr Index kMaxRank = 32;         ///< The dimensions of a stored array.

}  // namespace tilewise
