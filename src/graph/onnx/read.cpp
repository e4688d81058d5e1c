#include "graph/onnx/read.hpp"

#include <onnx/onnx_pb.h>

#include "core/fail.hpp"
#include "core/file.hpp"
#include "graph/lower.hpp"
#include "graph/onnx/arguments.hpp"
#include "graph/onnx/batch_axis/row_mixing.hpp"
#include "graph/onnx/folding.hpp"
#include "graph/onnx/signature.hpp"
#include "graph/onnx/tensors.hpp"
#include "graph/same_padding.hpp"

namespace tilewise {
namespace {

constexpr int kOldestOpset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

ModelFile::Node take_node(onnx::NodeProto& proto, const std::string& file) {
  ModelFile::Node node{
      .type =
          is_standard(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type(),
      .inputs = {proto.input().begin(), proto.input().end()},
      .outputs = {proto.output().begin(), proto.output().end()},
      .name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name()};
  for (onnx::AttributeProto& from : *proto.mutable_attribute()) {
    ModelFile::Attribute& to = node.attributes[from.name()];
    to.type = from.type();
    to.text = from.s();
    to.numbers.assign(from.ints().begin(), from.ints().end());
    to.numbers.insert(to.numbers.end(), from.floats().begin(), from.floats().end());
    if (from.type() == onnx::AttributeProto::INT || from.has_i())
      to.numbers = {static_cast<double>(from.i())};
    if (from.type() == onnx::AttributeProto::FLOAT || from.has_f()) to.numbers = {from.f()};
    if (from.has_t()) to.tensor = take_constant(*from.mutable_t(), file);
  }
  for (const auto& entry : proto.metadata_props()) {
    if (entry.key() == "pkg.torch.onnx.class_hierarchy" && node.type == "Conv")
      node.modules = entry.value();
  }
  return node;
}

ModelFile::Input read_input(const onnx::ValueInfoProto& proto, const std::string& file) {
  const auto& type = proto.type().tensor_type();
  if (!is_floating(type.elem_type()) && type.elem_type() != onnx::TensorProto::UINT8) {
    fail(Fault::input, "{}: input '{}' has the type {}; export the model in float32", file,
         proto.name(), onnx::TensorProto::DataType_Name(type.elem_type()));
  }
  ModelFile::Input input{.name = proto.name(), .type = type.elem_type()};
  for (const auto& side : type.shape().dim())
    input.shape.push_back(std::clamp<Index>(side.dim_value(), 0, INT32_MAX));
  return input;
}

// Every tensor at any depth, as ONNX Runtime will follow those that we never read.
void find_external_data(const google::protobuf::Message& message, const std::string& file,
                        std::set<std::string>& found) {
  using google::protobuf::FieldDescriptor;
  if (message.GetDescriptor() == onnx::TensorProto::descriptor()) {
    const auto& tensor = static_cast<const onnx::TensorProto&>(message);
    if (external_file(tensor, file).empty()) return;
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") found.insert(entry.value());
    }
    return;
  }
  const google::protobuf::Reflection& mirror = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  mirror.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) find_external_data(mirror.GetMessage(message, field), file, found);
    for (int i = 0; field->is_repeated() && i < mirror.FieldSize(message, field); ++i)
      find_external_data(mirror.GetRepeatedMessage(message, field, i), file, found);
  }
}

void take_graph(onnx::GraphProto& graph, ModelFile& model) {
  try {
    for (onnx::NodeProto& node : *graph.mutable_node())
      model.nodes.push_back(take_node(node, model.name));
    const auto problem = [&](const std::string& output) {
      return unknown_operator(model, {&output, 1});
    };
    if (std::ranges::all_of(model.outputs,
                            [&](const auto& name) { return problem(name).has_value(); }))
      throw Unsupported(problem(model.outputs.front()).value());
    for (onnx::TensorProto& tensor : *graph.mutable_initializer())
      model.parameters[tensor.name()] = take_constant(tensor, model.name);
  } catch (const Unsupported& error) {
    model.unsupported = error.what();
    model.parameters.clear();
  }
}

struct ParsedModel {
  explicit ParsedModel(const File& file) {
    std::array<char, 2> start{};
    file.read_some(0, std::as_writable_bytes(std::span(start)));
    if (start == std::array{'P', 'K'} ||
        start == std::array{'\x80', '\x02'}) {  // A zip, or a pickle.
      fail(Fault::input,
           "{}: this looks like a file of PyTorch's, not ONNX; load it in Python, and call "
           "tilewise.torch.export(module, path)",
           file.name());
    }
    const bool parsed = proto.ParseFromFileDescriptor(*file.descriptor());
    for (const auto& imported : proto.opset_import()) {
      if (is_standard(imported.domain())) opset = static_cast<int>(imported.version());
    }
    if (!parsed || proto.graph().output_size() == 0 || opset == 0) {
      fail(Fault::input,
           "{}: this is not an ONNX model, or it is damaged or truncated; name the model before "
           "the image, or export it again",
           file.name());
    }
    if (opset < kOldestOpset) {
      fail(Fault::input, "{}: opset {} is too old; export the model with {} or later", file.name(),
           opset, kOldestOpset);
    }
    find_external_data(proto, file.name(), other_files);
    for (const auto& input : proto.graph().input()) {
      if (std::ranges::count(proto.graph().initializer(), input.name(), &onnx::TensorProto::name) ==
          0)
        inputs.push_back(&input);
    }
    if (inputs.empty())
      fail(Fault::input, "{}: the model has no input; export it again", file.name());
  }

  onnx::ModelProto proto;
  int opset = 0;
  std::vector<const onnx::ValueInfoProto*> inputs;
  std::set<std::string> other_files;
};

Signature::Port port_of(const onnx::ValueInfoProto& proto, const std::string& file) {
  const auto& tensor = proto.type().tensor_type();
  const auto type = static_cast<Element>(tensor.elem_type());
  if ((type < Element::f32 || type > Element::u64) && type != Element::bf16)
    fail(Fault::input,
         "{}: '{}' is not a tensor of real numbers or text; export the model without it", file,
         proto.name());
  Signature::Port port = {proto.name(), type, {}, tensor.has_shape()};
  for (const auto& side : tensor.shape().dim())
    port.shape.push_back(side.dim_value() > 0 ? side.dim_value() : -1);
  if (!port.has_rank) port.shape = {-1};
  return port;
}

}  // namespace

Signature read_signature(const std::filesystem::path& path) {
  const File file = File::open(path);
  const ParsedModel parsed(file);
  const onnx::GraphProto& graph = parsed.proto.graph();
  Signature signature = {.row_mixing = possible_row_mixing(parsed.proto, path, parsed.inputs),
                         .weight_files = parsed.other_files,
                         .folded_bytes = bytes_to_fold(graph, parsed.inputs),
                         .nodes = graph.node_size(),
                         .stored_bytes = file.size()};
  for (const auto* input : parsed.inputs) signature.inputs.push_back(port_of(*input, file.name()));
  for (const auto& output : graph.output())
    signature.outputs.push_back(port_of(output, file.name()));
  for (const std::string& other : parsed.other_files)
    signature.stored_bytes +=
        File::open(std::filesystem::absolute(path).parent_path() / other).size();
  return signature;
}

ModelFile read_onnx(const std::filesystem::path& path) {
  const File file = File::open(path);
  ParsedModel parsed(file);
  ModelFile model{
      .name = file.name(), .opset = parsed.opset, .path = std::filesystem::absolute(path)};
  onnx::GraphProto& graph = *parsed.proto.mutable_graph();
  for (const auto& output : graph.output()) model.outputs.push_back(output.name());
  take_graph(graph, model);
  for (const auto* input : parsed.inputs) model.inputs.push_back(read_input(*input, model.name));
  for (const auto& entry : parsed.proto.metadata_props())
    model.metadata[entry.key()] = entry.value();
  restore_same_padding(model);
  return model;
}

}  // namespace tilewise
