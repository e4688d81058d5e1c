#pragma once

#include "backend/cuda/gpu.hpp"
#include "core/budget.hpp"

namespace tilewise::cuda {

inline constexpr Index kBlockBytes = kMiB;

/// Memory in which a tile waits between two trips. Blocks are kept for the next caller, as freeing
/// one would stall the GPU. A thread holds one at most. Null if it has one, or for too many bytes.
std::shared_ptr<std::byte> borrow_block(const Gpu& gpu, Index bytes);

}  // namespace tilewise::cuda
