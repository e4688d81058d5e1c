#pragma once

#include "model/model_file.hpp"
#include "model/onnx/any_tensor.hpp"
#include "model/onnx/session_bytes.hpp"

namespace tilewise {

/// What is known of a model on ONNX Runtime, for inputs of one size, before it is loaded.
struct InferredShapes {
  std::optional<Shape> output;  ///< Unset where only a run can tell.
  SessionBytes session;         ///< It includes the constants that the session folds.
  Index call_bytes = 0;         ///< A generous estimate of the memory of one run's tensors.
};

/// Runs ONNX Runtime's shape inference on the graph without its weights. The shapes of the inputs
/// are in the model's order.
InferredShapes infer_shapes(const ModelFile& model, const std::string& output,
                            std::span<const Shape> inputs);

}  // namespace tilewise
