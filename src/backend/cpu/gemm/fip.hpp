#pragma once

#include "base/box.hpp"

// The layout of `Arithmetic::fip`. Each vector's terms go in threes, of which the first two are a
// pair. The third, and any that are left over, are multiplied plainly.

namespace tilewise::cpu::gemm {

/// With narrower vectors there are too few registers for it.
inline constexpr Index kFipLanes = 16;
inline constexpr Index kFipPeriod = 3;
/// After its weights, a panel has a line with minus each column's sum of b0 b1 over its pairs, and
/// a line with what each column's products must be multiplied by.
inline constexpr Index kFipLines = 2;

}  // namespace tilewise::cpu::gemm
