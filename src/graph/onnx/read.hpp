#pragma once

#include <filesystem>

#include "graph/model.hpp"

namespace tilewise {

ModelFile read_onnx(const std::filesystem::path& path);

}  // namespace tilewise
