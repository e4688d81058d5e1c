#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <optional>
#include <string_view>

#include "base/bytes.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// A tensor of more bytes than this is a weight, and decides no shape.
inline constexpr Index kSmallTensorBytes = kKiB;

/// Parses a model without the values of its large tensors. Its local functions are inlined, and the
/// nodes of its graph are in topological order.
onnx::ModelProto parse_model(const File& file);

/// Where the whole message of a tensor lies in the file, if its values were left out.
std::optional<Interval> skipped_message(const onnx::TensorProto& tensor);
/// Reads the tensor values that `parse_model` left out into its result.
void read_skipped_tensors(onnx::ModelProto& model, const File& file);

/// Returns the inputs that a caller must feed, which are those without an initializer.
std::vector<const onnx::ValueInfoProto*> fed_inputs(const onnx::GraphProto& graph);
/// Whether ONNX Runtime may multiply 8-bit matrices for this model.
bool has_int8_gemm(const onnx::ModelProto& model);

inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// Returns the operator's name, which is DOMAIN.TYPE outside the standard ONNX domain.
inline std::string full_type(const onnx::NodeProto& node) {
  return is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

/// Returns the opset of the standard ONNX domain that a model or a function imports, or 0.
int standard_opset(const auto& importer) {
  int opset = 0;
  for (const auto& imported : importer.opset_import()) {
    if (is_standard(imported.domain())) opset = static_cast<int>(imported.version());
  }
  return opset;
}

/// Visits tensors at any depth: in attributes, subgraphs and functions too.
void for_each_tensor(const onnx::ModelProto& model,
                     const std::function<void(const onnx::TensorProto&)>& visit);

/// Sorts the nodes topologically, and otherwise keeps their order. ONNX asks for that order, but
/// ONNX Runtime does not, and its converters write others. Fails if there is a cycle.
void sort_nodes(onnx::GraphProto& graph, std::string_view file);

/// The domain of the functions that we run as operators. Their bodies are for other runtimes.
inline constexpr std::string_view kOwnDomain = "tilewise";

/// Replaces each call of a local function in the graph by the function's nodes. Calls stay if the
/// function has subgraphs, is of another opset than the model, or is recursive, or is our own.
void inline_functions(onnx::ModelProto& model);

}  // namespace tilewise
