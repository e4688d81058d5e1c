#pragma once

#include <optional>
#include <span>

#include "base/bytes.hpp"

namespace onnx {
class GraphProto;
class ModelProto;
class ValueInfoProto;
}  // namespace onnx

namespace tilewise {

/// The memory that ONNX Runtime takes for each node of a model.
inline constexpr Index kOrtBytesPerNode = 12 * kKiB;

/// The most memory that ONNX Runtime takes for a model's weights. It copies them outside any
/// allocator of ours, so this must be known before a session is made.
struct SessionBytes {
  Index resident = 0;
  Index loading = 0;  ///< The further bytes while the session is created.
};

SessionBytes session_bytes(const onnx::ModelProto& model);

/// Returns the memory for the constants that ONNX Runtime folds as it loads a model, which no
/// allocator of ours sees. Returns nothing if they may be large: it must then compute them in each
/// run.
std::optional<Index> bytes_to_fold(const onnx::GraphProto& graph,
                                   std::span<const onnx::ValueInfoProto* const> inputs);

/// The bytes of a value of one of ONNX's types, as ONNX Runtime computes with it on the CPU.
Index computed_size_of(int type);

}  // namespace tilewise
