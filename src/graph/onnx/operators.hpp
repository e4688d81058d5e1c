#pragma once

#include <span>
#include <string_view>

#include "graph/onnx/lowering.hpp"

namespace tilewise {

/// How one ONNX operator becomes nodes of a graph, with their shapes.
struct Operator {
  std::string_view type;
  void (*lower)(Lowering&) = nullptr;
  /// Used instead when all inputs are constants.
  void (*fold)(Lowering&) = nullptr;
};

const Operator* find_operator(std::string_view type);

// One file each.
std::span<const Operator> window_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> pointwise_operators();
std::span<const Operator> shape_operators();

/// Arithmetic on constants, for Add and its kin.
void fold_arithmetic(Lowering& on);

}  // namespace tilewise
