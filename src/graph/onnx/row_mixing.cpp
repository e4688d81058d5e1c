#include "graph/onnx/row_mixing.hpp"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>
#include <set>

namespace tilewise {
namespace {

using ConstantsByName = std::map<std::string, const onnx::TensorProto*>;

const onnx::AttributeProto& attribute_of(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found != node.attribute().end() ? *found : onnx::AttributeProto::default_instance();
}

bool names_first_axis(const ConstantsByName& constants, const std::string& name) {
  const auto found = constants.find(name);
  if (found == constants.end()) return false;
  const onnx::TensorProto& axes = *found->second;
  const size_t size = axes.data_type() == onnx::TensorProto::INT32 ? 4 : 8;
  for (size_t at = 0; at < axes.raw_data().size(); at += size) {
    if (axes.raw_data().substr(at, size) == std::string(size, '\0')) return true;
  }
  return std::ranges::count(axes.int64_data(), 0) + std::ranges::count(axes.int32_data(), 0) > 0;
}

bool crosses_first_axis(const onnx::NodeProto& node, const ConstantsByName& constants) {
  constexpr std::string_view kOverAll[] = {"DynamicQuantizeLinear", "Unique"};
  constexpr std::string_view kOverAnAxis[] = {"Softmax", "LogSoftmax",      "Hardmax",
                                              "TopK",    "LpNormalization", "LayerNormalization"};
  const std::string& type = node.op_type();
  const onnx::AttributeProto& axis = attribute_of(node, "axis");
  if (std::ranges::count(kOverAll, type) > 0) return true;
  if (std::ranges::count(kOverAnAxis, type) > 0) return axis.has_i() && axis.i() == 0;
  if (type == "ArgMax" || type == "ArgMin") return axis.i() == 0;
  if (type != "CumSum" && !type.starts_with("Reduce")) return false;
  if (node.input_size() > 1 && !node.input(1).empty())
    return names_first_axis(constants, node.input(1));
  const auto& axes = attribute_of(node, "axes").ints();
  return axes.empty() ? attribute_of(node, "noop_with_empty_axes").i() == 0
                      : std::ranges::count(axes, 0) > 0;
}

}  // namespace

bool may_mix_rows(const onnx::GraphProto& graph,
                  std::span<const onnx::ValueInfoProto* const> inputs) {
  ConstantsByName constants;
  for (const onnx::TensorProto& tensor : graph.initializer()) constants[tensor.name()] = &tensor;
  std::set<std::string> varying;
  for (const onnx::ValueInfoProto* input : inputs) varying.insert(input->name());
  const auto varies = [&](const std::string& name) { return varying.contains(name); };
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Constant" && node.output_size() > 0)
      constants[node.output(0)] = &attribute_of(node, "value").t();
    if (node.op_type() == "Shape" || node.op_type() == "Size" ||
        std::ranges::none_of(node.input(), varies))
      continue;
    if (crosses_first_axis(node, constants)) return true;
    varying.insert(node.output().begin(), node.output().end());
    varying.erase("");
  }
  return false;
}

}  // namespace tilewise
