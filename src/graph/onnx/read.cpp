#include "graph/onnx/read.hpp"

#include <onnx/onnx_pb.h>

#include <cstring>

#include "core/fail.hpp"
#include "core/file.hpp"
#include "graph/lower.hpp"

namespace tilewise {
namespace {

constexpr int kOldestOpset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// The values of a tensor, from its raw bytes or from the list for its type.
template <class T, class List>
std::vector<T> take_values(onnx::TensorProto& tensor, const List& list) {
  if (!tensor.has_raw_data()) return {list.begin(), list.end()};
  // Freed tensor by tensor, so that the weights are never in memory twice.
  const std::unique_ptr<std::string> raw(tensor.release_raw_data());
  std::vector<T> values(raw->size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), raw->data(), values.size() * sizeof(T));
  return values;
}

template <class T>
Constant integers(std::vector<Index> shape, const std::vector<T>& values) {
  Constant constant{.shape = std::move(shape), .integral = true};
  for (const T value : values) constant.numbers.push_back({static_cast<double>(value)});
  return constant;
}

std::optional<Constant> take_typed(onnx::TensorProto& tensor) {
  const std::vector<Index> shape(tensor.dims().begin(), tensor.dims().end());
  switch (tensor.data_type()) {
    case onnx::TensorProto::FLOAT:
      return Constant::of_floats(shape, take_values<float>(tensor, tensor.float_data()));
    case onnx::TensorProto::DOUBLE: {
      const auto values = take_values<double>(tensor, tensor.double_data());
      return Constant::of_floats(shape, {values.begin(), values.end()});
    }
    case onnx::TensorProto::INT64:
      return integers(shape, take_values<int64_t>(tensor, tensor.int64_data()));
    case onnx::TensorProto::INT32:
      return integers(shape, take_values<int32_t>(tensor, tensor.int32_data()));
    case onnx::TensorProto::BOOL:
      return integers(shape, take_values<uint8_t>(tensor, tensor.int32_data()));
    default: return std::nullopt;
  }
}

Constant take_constant(onnx::TensorProto& tensor, const std::string& file) {
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    fail(Fault::input, "{}: tensor '{}' is stored outside the file; save the model as one file",
         file, tensor.name());
  }
  std::optional<Constant> constant = take_typed(tensor);
  if (!constant) {
    fail(Fault::input, "{}: tensor '{}' has the type {}; export the model in float32", file,
         tensor.name(), onnx::TensorProto::DataType_Name(tensor.data_type()));
  }
  double count = 1;
  for (const Index side : constant->shape) count *= side < 0 ? NAN : static_cast<double>(side);
  if (count != static_cast<double>(constant->size())) {
    fail(Fault::input,
         "{}: tensor '{}' is damaged: its shape and its data disagree; export the model again",
         file, tensor.name());
  }
  return std::move(*constant);
}

ModelFile::Node take_node(onnx::NodeProto& proto, const std::string& file) {
  ModelFile::Node node{
      .type =
          is_standard(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type(),
      .inputs = {proto.input().begin(), proto.input().end()},
      .outputs = {proto.output().begin(), proto.output().end()},
      .name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name()};
  for (onnx::AttributeProto& from : *proto.mutable_attribute()) {
    ModelFile::Attribute& to = node.attributes[from.name()];
    to.text = from.s();
    to.numbers.assign(from.ints().begin(), from.ints().end());
    to.numbers.insert(to.numbers.end(), from.floats().begin(), from.floats().end());
    if (from.type() == onnx::AttributeProto::INT || from.has_i())
      to.numbers = {static_cast<double>(from.i())};
    if (from.type() == onnx::AttributeProto::FLOAT || from.has_f()) to.numbers = {from.f()};
    if (from.has_t()) to.tensor = take_constant(*from.mutable_t(), file);
  }
  return node;
}

ModelFile::Input read_input(const onnx::ValueInfoProto& proto, const std::string& file) {
  const auto& type = proto.type().tensor_type();
  if (type.elem_type() != onnx::TensorProto::FLOAT) {
    fail(Fault::input, "{}: input '{}' has the type {}; export the model in float32", file,
         proto.name(), onnx::TensorProto::DataType_Name(type.elem_type()));
  }
  ModelFile::Input input{proto.name()};
  for (const auto& side : type.shape().dim())
    input.shape.push_back(std::clamp<Index>(side.dim_value(), 0, INT32_MAX));
  return input;
}

}  // namespace

ModelFile read_onnx(const std::filesystem::path& path) {
  const File file = File::open(path);
  onnx::ModelProto proto;
  ModelFile model{.name = file.name()};
  const bool parsed = proto.ParseFromFileDescriptor(*file.descriptor());
  for (const auto& opset : proto.opset_import()) {
    if (is_standard(opset.domain())) model.opset = static_cast<int>(opset.version());
  }
  if (!parsed || proto.graph().output_size() == 0 || model.opset == 0) {
    fail(Fault::input,
         "{}: this is not an ONNX model, or it is damaged or truncated; export it again",
         model.name);
  }
  if (model.opset < kOldestOpset) {
    fail(Fault::input, "{}: opset {} is too old; export the model with {} or later", model.name,
         model.opset, kOldestOpset);
  }

  onnx::GraphProto& graph = *proto.mutable_graph();
  for (onnx::NodeProto& node : *graph.mutable_node())
    model.nodes.push_back(take_node(node, model.name));
  check_operators(model);  // First, as it explains more than the types that those operators use.
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    model.parameters[tensor.name()] = take_constant(tensor, model.name);
  }
  for (const auto& input : graph.input()) {
    if (!model.parameters.contains(input.name()))
      model.inputs.push_back(read_input(input, model.name));
  }
  for (const auto& output : graph.output()) model.outputs.push_back(output.name());
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  return model;
}

}  // namespace tilewise
