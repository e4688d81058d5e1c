#pragma once

#include "backend/cpu/gemm/matrix.hpp"

// The layout of `Arithmetic::fip`. Each vector's terms go in threes, of which the first two are a
// pair. The third, and any that are left over, are multiplied plainly. Each column's sum starts
// from minus its sum of b0 b1 over the pairs.

namespace tilewise::cpu::gemm {

/// With narrower vectors there are too few registers for it.
inline constexpr Index kFipLanes = 16;
inline constexpr Index kFipPeriod = 3;

/// `Matrix::finish` and `Matrix::convert_tile` for FIP.
void equilibrate(const Matrix& matrix);
void equilibrate(const Matrix& matrix, float* tile, Index rows, RowScales& scales);

}  // namespace tilewise::cpu::gemm
