#pragma once

#include <string_view>

namespace onnx {
class GraphProto;
}

namespace tilewise {

/// Puts each node after those that it reads, and otherwise keeps their order. ONNX asks for that,
/// but ONNX Runtime does not, and its converters write other orders. Fails if there is a cycle.
void sort_nodes(onnx::GraphProto& graph, std::string_view file);

}  // namespace tilewise
