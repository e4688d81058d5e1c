#pragma once

namespace onnx {
class ModelProto;
}

namespace tilewise {

/// Replaces each call of a local function in the graph by the function's nodes. Calls stay if the
/// function has subgraphs, is of another opset than the model, or is recursive.
void inline_functions(onnx::ModelProto& model);

}  // namespace tilewise
