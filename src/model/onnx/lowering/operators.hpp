#pragma once

#include <span>
#include <string_view>

#include "model/onnx/lowering/arguments.hpp"
#include "model/onnx/lowering/lowering.hpp"

namespace tilewise {

/// How one ONNX operator becomes nodes of a graph with their shapes, or a constant.
struct Operator {
  std::string_view type;
  void (*lower)(Lowering&) = nullptr;
};

/// Finds the rule for a node of which some inputs depend on the pixels.
const Operator* find_operator(std::string_view type);
/// Finds the rule for a node whose inputs are all constants.
const Operator* find_folding(std::string_view type);

// Each of these tables has a file of its own.
std::span<const Operator> window_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> pointwise_operators();
std::span<const Operator> statistic_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> constant_operators();
std::span<const Operator> quantized_operators();
std::span<const Operator> quantized_foldings();  ///< The same operators, on constants.

/// Returns the 8-bit grid that a node's values are known to lie on, if any.
std::optional<Grid8> grid_of(const Lowering& on, int node);

// Helpers of the pointwise operators, for rules that are composed of them.

/// Broadcasts either operand against the other.
Tensor add_binary(Lowering& on, Binary::Kind kind, const Tensor& left, const Tensor& right);
/// The constant has one value, or one for each channel.
Tensor add_binary(Lowering& on, Binary::Kind kind, const Tensor& left, const Constant& right);
/// Broadcasts a scalar or per-channel constant to each pixel of a tensor.
Tensor broadcast_to(Lowering& on, const Constant& constant, const Tensor& tensor);
Tensor add_unary(Lowering& on, Op op, Tensor tensor);

/// Lowers a BatchNormalization that uses the batch's own statistics.
void lower_batch_norm_in_training(Lowering& on);
/// Lowers a MatMul of two tensors, such as that of attention weights and features.
void lower_weighted_sum(Lowering& on);

}  // namespace tilewise
