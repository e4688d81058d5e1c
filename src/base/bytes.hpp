#pragma once

#include <string>

#include "base/box.hpp"

namespace tilewise {

inline constexpr Index kCacheLine = 64;
inline constexpr Index kKiB = 1024;
inline constexpr Index kMiB = 1024 * kKiB;
inline constexpr Index kGiB = 1024 * kMiB;

/// Formats a size for messages, as in "1.5 GiB".
std::string format_bytes(Index bytes);

}  // namespace tilewise
