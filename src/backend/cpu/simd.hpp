#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tilewise::cpu {

/// The instruction sets that the kernels were built for and this processor has, best first.
std::vector<std::string> simd_targets();

/// Makes the process's kernels use one of `simd_targets`, named in either case. No job may be
/// running.
void use_simd_target(std::string_view name);

/// Returns the instruction set that kernels use.
std::string simd_target();

/// Whether that instruction set can multiply bfloat16 values.
bool has_bf16();

}  // namespace tilewise::cpu
