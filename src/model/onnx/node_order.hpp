#pragma once

#include <string_view>

namespace onnx {
class GraphProto;
}

namespace tilewise {

/// Sorts the nodes topologically, and otherwise keeps their order. ONNX asks for that order, but
/// ONNX Runtime does not, and its converters write others. Fails if there is a cycle.
void sort_nodes(onnx::GraphProto& graph, std::string_view file);

}  // namespace tilewise
