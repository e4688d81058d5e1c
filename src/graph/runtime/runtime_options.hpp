#pragma once

#include "core/budget.hpp"

namespace tilewise {

inline constexpr Index kRuntimeLibraryBytes = 44 * kMiB;  ///< Its code and its tables of operators.
inline constexpr Index kRuntimeBytesPerNode = 12 * kKiB;

struct RuntimeGpu {
  int number;
  Index bytes;
};

/// Whether the installed ONNX Runtime has its CUDA provider.
bool runtime_supports_cuda();

}  // namespace tilewise
