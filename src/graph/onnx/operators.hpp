#pragma once

#include <span>
#include <string_view>

#include "graph/onnx/arguments.hpp"
#include "graph/onnx/lowering.hpp"

namespace tilewise {

/// How one ONNX operator becomes nodes of a graph with their shapes, or a constant.
struct Operator {
  std::string_view type;
  void (*lower)(Lowering&) = nullptr;
};

/// The rule for inputs of which some depend on the pixels.
const Operator* find_operator(std::string_view type);
/// The rule for inputs that are all constants.
const Operator* find_folding(std::string_view type);

// One file each.
std::span<const Operator> window_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> pointwise_operators();
std::span<const Operator> statistic_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> constant_operators();

// From the pointwise operators, for those that are made of them.

/// Broadcasts either against the other.
Tensor combined(Lowering& on, Binary::Kind kind, const Tensor& left, const Tensor& right);
/// With a constant that has one value, or one for each channel. It comes second.
Tensor combined(Lowering& on, Binary::Kind kind, const Tensor& left, const Constant& right);
/// Such a constant at each pixel of a tensor.
Tensor spread_over(Lowering& on, const Constant& constant, const Tensor& tensor);
Tensor applied(Lowering& on, Op op, Tensor tensor);

// From the statistic operators.

void lower_batch_norm_in_training(Lowering& on);
/// A MatMul of two tensors, such as that of attention weights and features.
void lower_weighted_sum(Lowering& on);

}  // namespace tilewise
