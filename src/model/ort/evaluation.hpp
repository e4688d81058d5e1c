#pragma once

#include "model/model_file.hpp"

namespace tilewise {

/// Evaluates any of ONNX's operators for small constants, on ONNX Runtime. The outputs depend on
/// the image's size if any input does.
std::vector<Constant> evaluate(const ModelFile::Node& node,
                               const std::map<std::string, Constant>& inputs, int opset);

}  // namespace tilewise
