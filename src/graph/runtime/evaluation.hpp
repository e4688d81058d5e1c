#pragma once

#include "graph/model.hpp"

namespace tilewise {

/// The outputs of any of ONNX's operators for small constants, from ONNX Runtime. They are measured
/// if any input is.
std::vector<Constant> evaluate(const ModelFile::Node& node,
                               const std::map<std::string, Constant>& inputs, int opset);

}  // namespace tilewise
