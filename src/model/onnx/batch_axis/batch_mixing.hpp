#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace onnx {
class ModelProto;
class ValueInfoProto;
}  // namespace onnx

namespace tilewise {

/// Tries to prove that each row of each output depends only on the same row of the inputs, and not
/// on how many rows there are. A row is one sample of the batch, along the first axis. Returns what
/// stopped the proof, as a clause for a message, or an empty string if it holds. It reads no large
/// tensor.
std::string possible_batch_mixing(const onnx::ModelProto& model, const std::filesystem::path& path,
                                  std::span<const onnx::ValueInfoProto* const> inputs);

}  // namespace tilewise
