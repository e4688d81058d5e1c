#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

/// Rough speeds of all threads together, in bytes a second.
inline constexpr double kLoadSpeed = 2e9;  ///< Decoding or encoding an image, by its floats.
inline constexpr double kMemorySpeed = 16e9;
inline constexpr double kScratchWriteSpeed = 1e9;
inline constexpr double kScratchReadSpeed = 4e9;

/// The bytes that kept tensors may take at one time.
struct Room {
  Index memory = 0;
  Index scratch = 0;
};

/// Chooses the tensors that are cheaper to keep for a later pass than to compute again. `seconds`
/// is the time to make all of each node.
std::vector<Kept> choose_kept(const Graph& graph, const Goal& goal, std::span<const double> seconds,
                              const Room& room);

}  // namespace tilewise
