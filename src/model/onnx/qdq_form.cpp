#include "model/onnx/qdq_form.hpp"

#include "model/onnx/write.hpp"

namespace tilewise {
namespace {

using Node = ModelFile::Node;

// Each operand is three inputs: its values, its scale and its zero point. The output has the last
// two of those.
struct QOperator {
  std::string_view type;
  std::string_view in_float;
  size_t first_operand;
  size_t operands;  // 0: all the remaining inputs.
  size_t output_scale;
  size_t bias = 0;  // The input with an int32 bias, or 0.
};
constexpr QOperator kQOperators[] = {
    {"QLinearConv", "Conv", 0, 2, 6, 8},
    {"QLinearMatMul", "MatMul", 0, 2, 6},
    {"com.microsoft.QGemm", "Gemm", 0, 2, 7, 6},
    {"com.microsoft.QLinearAdd", "Add", 0, 2, 6},
    {"com.microsoft.QLinearMul", "Mul", 0, 2, 6},
    {"com.microsoft.QLinearConcat", "Concat", 2, 0, 0},
    {"com.microsoft.QLinearAveragePool", "AveragePool", 0, 1, 3},
    {"com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool", 0, 1, 3},
    {"com.microsoft.QLinearLeakyRelu", "LeakyRelu", 0, 1, 3},
    {"com.microsoft.QLinearSigmoid", "Sigmoid", 0, 1, 3},
    {"com.microsoft.QLinearSoftmax", "Softmax", 0, 1, 3}};

bool is_set(const Node& node, std::string_view attribute) {
  const auto found = node.attributes.find(attribute);
  return found != node.attributes.end() && found->second.numbers != std::vector{0.0};
}

std::string input_of(const Node& node, size_t i) {
  return i < node.inputs.size() ? node.inputs[i] : "";
}

// Returns the output of the node that it adds, or of an equal one that is there.
std::string add_once(std::string_view type, std::vector<std::string> inputs, double axis,
                     std::vector<Node>& nodes) {
  std::string name = text("{}({}; {})", type, join(inputs, ", "), axis);
  if (std::ranges::count(nodes, name, &Node::name) > 0) return name;
  Node& added = nodes.emplace_back(Node{std::string(type), std::move(inputs), {name}, {}, name});
  if (type != "Mul")
    added.attributes["axis"] = {.numbers = {axis},
                                .type = static_cast<int>(AttributeType::integer)};
  return name;
}

void expand(const QOperator& form, const Node& node, std::vector<Node>& nodes) {
  Node inner = {std::string(form.in_float), {}, node.outputs, node.attributes, node.name};
  const size_t end =
      form.operands > 0 ? form.first_operand + 3 * form.operands : node.inputs.size();
  // Only weights have a scale for each channel.
  const double axis = form.in_float == "Conv" || is_set(node, "transB") ? 0 : -1;
  for (size_t i = form.first_operand; i < end; i += 3) {
    inner.inputs.push_back(add_once(
        "DequantizeLinear", {input_of(node, i), input_of(node, i + 1), input_of(node, i + 2)},
        i == 3 ? axis : -1, nodes));
  }
  if (form.bias > 0 && !input_of(node, form.bias).empty()) {
    const std::string scale = add_once("Mul", {input_of(node, 1), input_of(node, 4)}, 0, nodes);
    inner.inputs.push_back(
        add_once("DequantizeLinear", {node.inputs[form.bias], scale}, -1, nodes));
    if (node.attributes.contains("alpha")) inner.attributes["beta"] = node.attributes.at("alpha");
  }
  const std::string scale = input_of(node, form.output_scale);
  if (!scale.empty()) inner.outputs = {node.outputs.front() + " in float"};
  nodes.push_back(inner);
  if (scale.empty()) return;
  nodes.push_back({"QuantizeLinear",
                   {inner.outputs.front(), scale, input_of(node, form.output_scale + 1)},
                   node.outputs,
                   {},
                   node.name});
}

}  // namespace

void append_in_qdq_form(Node node, std::vector<Node>& nodes) {
  constexpr std::string_view kOtherDomain = "com.microsoft.";
  if (node.type.starts_with(kOtherDomain) && node.type.ends_with("uantizeLinear"))
    node.type.erase(0, kOtherDomain.size());
  const auto* form = std::ranges::find(kQOperators, node.type, &QOperator::type);
  if (form == std::end(kQOperators) || node.outputs.empty() || is_set(node, "channels_last"))
    return nodes.push_back(std::move(node));
  expand(*form, node, nodes);
}

}  // namespace tilewise
