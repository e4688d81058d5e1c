#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

/// Matrices at a constant stride. Strides are in elements.
struct StridedMatrices {
  Address data;
  Index row_stride;
  Index stride = 0;
};

/// Each of `count` GEMMs makes `sums` (pixels by outs) from `values` (pixels by ins) and `weights`
/// (ins by outs). Sums are floats, and the others have the precision's type.
struct BatchedGemm {
  Index count = 1;
  Index pixels;
  Index in_channels;
  Index out_channels;
  StridedMatrices values;
  StridedMatrices weights;
  StridedMatrices sums;
  Precision precision = Precision::fp32;
  bool weights_are_transposed = false;
  bool accumulates = false;
};

/// Loads cuBLAS. Call it while planning, so that it is counted, or found missing.
void load_cublas(Queue& queue);
void run_gemm(Queue& queue, const BatchedGemm& batch);

}  // namespace tilewise::cuda
