#pragma once

#include <string_view>

#include "base/box.hpp"

namespace onnx {
class ModelProto;
}

// An integer Div or Mod ends the process on x86 if its divisor is 0, or if it divides the lowest
// integer by -1. ONNX Runtime checks for 0 from version 1.25 on, and does not check the other case.

namespace tilewise {

/// The node that fails in place of a division has this in its name.
inline constexpr std::string_view kDivisionGuardName = "#division_guard";

/// Returns how many of the model's divisions may be of integers, and lack a safe constant divisor.
Index count_unsafe_divisions(const onnx::ModelProto& model);
/// Inserts a check before each unsafe division, which fails the run instead of ending the process.
/// Returns whether it inserted any.
bool guard_divisions(onnx::ModelProto& model);

}  // namespace tilewise
