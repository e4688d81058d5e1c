#pragma once

#include "backend/cpu/gemm/matrix.hpp"
#include "backend/cpu/layers/row_kernels.hpp"

// The SIMD loops of im2col convolution.

namespace tilewise::cpu::im2col {

/// Copies pixels into consecutive rows of a tile. `to` is the first row's first vector for them.
/// Only the channels in `inside` are read, and the others are 0.
void pack(const Row& from, Interval inside, float* to);

/// Where the products of one `multiply` call go. A convolution may be the sum of several GEMMs.
struct Outputs {
  const Convolution& op;
  float* const* pixels;         ///< The first channel of each row's output.
  const float* const* addends;  ///< The same for a residual or an earlier sum. It may be null.
  bool is_last = true;          ///< The last GEMM adds the bias, and applies the activation.
};

/// `next` is the panel that will be used after these.
void multiply(const gemm::Matrix& matrix, const gemm::PackedRows& rows, Interval panels,
              const float* next, const Outputs& outputs);

}  // namespace tilewise::cpu::im2col
