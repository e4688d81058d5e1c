#pragma once

#include "backend/cuda/gpu.hpp"
#include "memory/budget.hpp"

namespace tilewise::cuda {

inline constexpr Index kBlockBytes = 4 * kMiB;

/// Returns device memory for a tile between two synchronous calls, or null if there is no room. A
/// thread stacks its tiles in one block, which is then pooled, as freeing it would stall the GPU.
std::shared_ptr<std::byte> acquire_tile_block(const Gpu& gpu, Index bytes);

}  // namespace tilewise::cuda
