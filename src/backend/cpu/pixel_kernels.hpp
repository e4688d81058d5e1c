#pragma once

#include "backend/blur.hpp"
#include "backend/recolour.hpp"
#include "backend/warp.hpp"

// Each runs on the calling thread, under the terms that Device states, and gives the same bits on
// every instruction set.

namespace tilewise::cpu {

/// Any type, filter and rank.
void warp_any(const Warp& warp, const View& source, const View& out);

/// For the warps that `fixed_point::suits`.
void warp_bilinear_u8(const Warp& warp, const View& source, const View& out);

void recolour(std::span<const Recolour> steps, const View& source, const View& out);
void blur(const Blur& filter, const View& source, const View& out, std::byte* workspace);

}  // namespace tilewise::cpu
