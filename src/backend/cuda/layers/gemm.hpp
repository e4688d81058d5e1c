#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

inline constexpr Index kFloatBytes = sizeof(float);

/// Matrices at a constant stride. Strides are in elements.
struct StridedMatrices {
  Address data;
  Index row_stride;
  Index stride = 0;
};

/// Each of `count` GEMMs makes `sums` (pixels by out_channels) from `values` (pixels by
/// in_channels) and `weights` (in_channels by out_channels). All are float32.
struct BatchedGemm {
  Index count = 1;
  Index pixels;
  Index in_channels;
  Index out_channels;
  StridedMatrices values;
  StridedMatrices weights;
  StridedMatrices sums;

  bool accumulates = false;
};

/// Loads cuBLAS. Call it while planning, so that its memory is counted, and a missing library fails
/// early.
void load_cublas(Queue& queue);
void run_gemm(Queue& queue, const BatchedGemm& batch);

}  // namespace tilewise::cuda
