#pragma once

#include <optional>
#include <span>

#include "base/box.hpp"

namespace onnx {
class GraphProto;
class ValueInfoProto;
}  // namespace onnx

namespace tilewise {

/// Returns the memory for the constants that ONNX Runtime folds as it loads a model, which no
/// allocator of ours sees. Returns nothing if they may be large: it must then compute them in each
/// run.
std::optional<Index> bytes_to_fold(const onnx::GraphProto& graph,
                                   std::span<const onnx::ValueInfoProto* const> inputs);

}  // namespace tilewise
