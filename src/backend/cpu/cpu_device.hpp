#pragma once

#include <string>

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Returns the CPU device. It runs work synchronously, on the job's threads and in the job's
/// budget.
std::unique_ptr<Device> make_device(Job& job);

/// Returns the instruction set that kernels use.
std::string simd_target();

/// Whether that instruction set can multiply bfloat16 values.
bool has_bf16();

/// Tests set this to run the portable bfloat16 kernels, which are slower than float32.
inline bool emulates_bf16 = false;

}  // namespace tilewise::cpu
