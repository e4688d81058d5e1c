#pragma once

#include "image_ops/warp.hpp"

// Up to four 8-bit channels are interpolated within planes in 16.16 fixed point. A position is the
// sum of one that is computed afresh at every 128th column of the whole image, and an offset for
// each column between. So errors do not add up, and no box boundary changes them.

namespace tilewise::fixed_point {

inline constexpr Index kCell = 128;
inline constexpr int kFractionBits = 16;

TILEWISE_HOST_DEVICE inline int32_t to_fixed(double position) {
  return static_cast<int32_t>(std::floor(position * (1 << kFractionBits) + 0.5));
}

/// Whether the fixed-point kernel can run a warp. The answer does not depend on the source's box.
inline bool supports(const Warp& warp, const View& source) {
  constexpr double kMaxSlope = 16;  // Keeps kCell columns' offsets within 16 bits.
  const auto& rows = warp.to_source.rows;
  return warp.chain.empty() && source.dtype == DType::u8 && source.channels <= 4 &&
         warp.taps(kZ).count == 1 && warp.taps(kY).count == 2 && warp.taps(kX).count == 2 &&
         rows[kZ][kX] == 0 && std::abs(rows[kY][kX]) <= kMaxSlope &&
         std::abs(rows[kX][kX]) <= kMaxSlope;
}

}  // namespace tilewise::fixed_point
