#include "model/onnx/write.hpp"

#include <onnx/onnx_pb.h>

#include <set>

#include "base/dtype.hpp"
#include "model/onnx/any_tensor.hpp"
#include "model/onnx/parse.hpp"

namespace tilewise {
namespace {

using TensorProto = onnx::TensorProto;

constexpr int kIrVersion = 9;

Index whole(double value) { return value >= 0x1p63 ? INT64_MAX : static_cast<Index>(value); }
int as_written(Index type) {
  return is_floating(type) ? TensorProto::FLOAT : static_cast<int>(type);
}

void put_tensor(const Constant& constant, TensorProto& to, const std::string& name = "") {
  if (!name.empty()) to.set_name(name);
  to.mutable_dims()->Add(constant.shape.begin(), constant.shape.end());
  if (constant.floats && !constant.integral) {
    to.set_data_type(TensorProto::FLOAT);
    to.set_raw_data(constant.floats->data(), constant.floats->size() * sizeof(float));
    return;
  }
  if (!constant.integral) {
    to.set_data_type(TensorProto::FLOAT);
    for (const Constant::Number& number : constant.numbers)
      to.add_float_data(static_cast<float>(number.value));
    return;
  }
  to.set_data_type(constant.stored_type != 0 ? constant.stored_type : TensorProto::INT64);
  for (Index i = 0; i < constant.size(); ++i) {
    const Constant::Number number = constant[i];
    to.data_type() == TensorProto::INT64 ? to.add_int64_data(whole(number.value))
                                         : to.add_int32_data(saturate<int32_t>(number.value));
  }
}

void put_attribute(const ModelFile::Attribute& attribute, onnx::AttributeProto& to) {
  using Attribute = onnx::AttributeProto;
  to.set_type(static_cast<Attribute::AttributeType>(attribute.type));
  if (attribute.tensor) put_tensor(*attribute.tensor, *to.mutable_t());
  if (attribute.type == Attribute::STRING) to.set_s(attribute.text);
  for (const double number : attribute.numbers) {
    if (attribute.type == Attribute::FLOAT) to.set_f(static_cast<float>(number));
    if (attribute.type == Attribute::FLOATS) to.add_floats(static_cast<float>(number));
    if (attribute.type == Attribute::INT) to.set_i(whole(number));
    if (attribute.type == Attribute::INTS) to.add_ints(whole(number));
  }
}

void put_node(const ModelFile::Node& node, onnx::NodeProto& to) {
  const size_t dot = node.type.rfind('.');
  if (dot != std::string::npos) to.set_domain(node.type.substr(0, dot));
  to.set_op_type(node.type.substr(dot + 1));
  to.set_name(node.name);
  to.mutable_input()->Add(node.inputs.begin(), node.inputs.end());
  to.mutable_output()->Add(node.outputs.begin(), node.outputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    onnx::AttributeProto& added = *to.add_attribute();
    added.set_name(name);
    put_attribute(attribute, added);
    if (node.type == "Cast" && name == "to") added.set_i(as_written(added.i()));
  }
}

void put_value(const ModelFile::Input& value, onnx::ValueInfoProto& to) {
  to.set_name(value.name);
  auto& type = *to.mutable_type()->mutable_tensor_type();
  type.set_elem_type(as_written(value.type));
  for (size_t i = 0; i < value.shape.size(); ++i) {
    auto& side = *type.mutable_shape()->add_dim();
    value.shape[i] > 0 ? side.set_dim_value(value.shape[i])
                       : side.set_dim_param(text("{}_{}", value.name, i));
  }
}

}  // namespace

onnx::ModelProto model_of_node(const ModelFile::Node& node,
                               const std::map<std::string, Constant>& inputs, int opset) {
  onnx::ModelProto proto;
  proto.set_ir_version(kIrVersion);
  proto.add_opset_import()->set_version(opset);
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("node");
  put_node(node, *graph.add_node());
  for (const auto& [name, constant] : inputs) put_tensor(constant, *graph.add_initializer(), name);
  for (const std::string& name : node.outputs) graph.add_output()->set_name(name);
  return proto;
}

void extract_part(onnx::ModelProto& proto, const ModelFile& part) {
  std::set<std::string> made;
  std::set<std::string> read;
  for (const ModelFile::Node& node : part.nodes) {
    made.insert(node.outputs.begin(), node.outputs.end());
    read.insert(node.inputs.begin(), node.inputs.end());
  }
  made.erase("");
  for (const ModelFile::Input& input : part.inputs) read.erase(input.name);
  const auto keep = [](auto& list, auto stays) {
    list.erase(std::stable_partition(list.begin(), list.end(), stays), list.end());
  };
  const auto is_read = [&](const auto& value) { return read.contains(value.name()); };
  onnx::GraphProto& graph = *proto.mutable_graph();
  keep(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.output(),
                               [&](const auto& name) { return made.contains(name); });
  });
  keep(*graph.mutable_initializer(), is_read);
  keep(*graph.mutable_input(), is_read);
  keep(*graph.mutable_output(), [&](const onnx::ValueInfoProto& value) {
    return std::ranges::count(part.outputs, value.name()) > 0;
  });
  graph.clear_value_info();
  for (const ModelFile::Input& input : part.inputs) {
    onnx::ValueInfoProto& added = *graph.add_input();
    put_value(input, added);
    added.mutable_type()->mutable_tensor_type()->set_elem_type(input.type);
  }
}

void write_onnx(const ModelFile& model, int output_dimensions, const File& file) {
  onnx::ModelProto proto;
  proto.set_ir_version(kIrVersion);
  proto.set_producer_name("tilewise");
  proto.add_opset_import()->set_version(model.opset);
  for (const std::string& function : model.local_functions) {
    if (!proto.add_functions()->ParseFromString(function)) throw std::bad_alloc();
  }
  if (!model.local_functions.empty()) {
    auto& own = *proto.add_opset_import();
    own.set_domain(std::string(kOwnDomain));
    own.set_version(1);
  }
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("model");
  std::set<std::string> read;
  for (const ModelFile::Node* node : model.upstream_nodes({model.outputs.data(), 1})) {
    put_node(*node, *graph.add_node());
    read.insert(node->inputs.begin(), node->inputs.end());
  }
  for (const auto& [name, parameter] : model.parameters) {
    if (read.contains(name)) put_tensor(parameter, *graph.add_initializer(), name);
  }
  for (const ModelFile::Input& input : model.inputs) put_value(input, *graph.add_input());
  put_value({model.outputs.front(), std::vector<Index>(output_dimensions)}, *graph.add_output());
  if (!proto.SerializeToFileDescriptor(*file.descriptor())) fail_with_errno(file.name(), "write");
}

}  // namespace tilewise
