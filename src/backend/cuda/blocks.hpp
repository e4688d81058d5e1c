#pragma once

#include "backend/cuda/gpu.hpp"
#include "core/budget.hpp"

namespace tilewise::cuda {

inline constexpr Index kBlockBytes = 4 * kMiB;

/// Memory in which a tile waits between two trips. A thread stacks its tiles in one block, which is
/// then kept for the next, as freeing it would stall the GPU. Null if there is no room.
std::shared_ptr<std::byte> borrow_room(const Gpu& gpu, Index bytes);

}  // namespace tilewise::cuda
