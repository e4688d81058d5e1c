#pragma once

#include <filesystem>

#include "graph/model.hpp"

namespace onnx {
class TensorProto;
}

namespace tilewise {

/// Frees the tensor's own copy of its values, so that the weights are never in memory twice. Its
/// data may lie in another file, in the model's folder or below it.
Constant take_constant(onnx::TensorProto& tensor, const std::filesystem::path& model);

/// The file that a tensor's data is in, if any. Fails unless that is in the model's folder.
std::filesystem::path external_file(const onnx::TensorProto& tensor,
                                    const std::filesystem::path& model);

}  // namespace tilewise
