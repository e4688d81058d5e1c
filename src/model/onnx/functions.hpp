#pragma once

#include <string_view>

namespace onnx {
class ModelProto;
}

namespace tilewise {

/// The domain of the functions that we run as operators. Their bodies are for other runtimes.
inline constexpr std::string_view kOwnDomain = "tilewise";

/// Replaces each call of a local function in the graph by the function's nodes. Calls stay if the
/// function has subgraphs, is of another opset than the model, or is recursive, or is our own.
void inline_functions(onnx::ModelProto& model);

}  // namespace tilewise
