#pragma once

#include <span>

namespace onnx {
class GraphProto;
class ValueInfoProto;
}  // namespace onnx

namespace tilewise {

/// Whether an operator works across the first axis of values that come from the inputs. Such a
/// model can pass every trial of batching, and yet go wrong for other values.
bool may_mix_rows(const onnx::GraphProto& graph,
                  std::span<const onnx::ValueInfoProto* const> inputs);

}  // namespace tilewise
