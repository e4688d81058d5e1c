#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

/// Matrices that lie evenly apart. Strides count values.
struct Matrices {
  Address data;
  Index row_stride;
  Index stride = 0;
};

/// For each of `count`, makes `sums` (pixels by outs) from `values` (pixels by ins) and `weights`
/// (ins by outs). Sums are floats, and the others have the precision's type.
struct MatrixProducts {
  Index count = 1;
  Index pixels;
  Index ins;
  Index outs;
  Matrices values;
  Matrices weights;
  Matrices sums;
  Precision precision = Precision::fp32;
  bool weights_are_transposed = false;
  bool adds = false;  ///< To the sums that are there.
};

/// Loads cuBLAS. Call it while planning, so that it is counted, or found missing.
void prepare_to_multiply(Queue& queue);
void multiply(Queue& queue, const MatrixProducts& products);

}  // namespace tilewise::cuda
