#pragma once

#include <filesystem>

#include "model/model_file.hpp"

namespace tilewise {

/// Reads the graph. Large weights are read when they are first used: see `TensorReader`.
ModelFile read_onnx(const std::filesystem::path& path);

}  // namespace tilewise
