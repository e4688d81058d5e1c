#pragma once

#include "memory/budget.hpp"

namespace tilewise {

inline constexpr Index kOrtLibraryBytes = 44 * kMiB;  ///< The library's code and operator tables.
inline constexpr Index kOrtBytesPerNode = 12 * kKiB;

struct OrtGpu {
  int number;
  Index bytes;
};

/// Whether the installed ONNX Runtime has its CUDA provider.
bool ort_supports_cuda();

}  // namespace tilewise
