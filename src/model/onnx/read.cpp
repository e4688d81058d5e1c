#include "model/onnx/read.hpp"

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "model/lower.hpp"
#include "model/onnx/batch_axis/batch_mixing.hpp"
#include "model/onnx/parse.hpp"
#include "model/onnx/qdq_form.hpp"
#include "model/onnx/tensors.hpp"
#include "platform/file.hpp"

namespace tilewise {
namespace {

constexpr int kOldestOpset = 7;
// So few weights are read at once. No file then stays open for a small model.
constexpr Index kMostBytesReadAtOnce = 2 * kMiB;

ModelFile::Node read_node(const onnx::NodeProto& proto, TensorReader& tensors) {
  ModelFile::Node node{
      .type = full_type(proto),
      .inputs = {proto.input().begin(), proto.input().end()},
      .outputs = {proto.output().begin(), proto.output().end()},
      .name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name()};
  for (const onnx::AttributeProto& from : proto.attribute()) {
    ModelFile::Attribute& to = node.attributes[from.name()];
    to.type = from.type();
    to.text = from.s();
    to.numbers.assign(from.ints().begin(), from.ints().end());
    to.numbers.insert(to.numbers.end(), from.floats().begin(), from.floats().end());
    if (from.type() == onnx::AttributeProto::INT || from.has_i())
      to.numbers = {static_cast<double>(from.i())};
    if (from.type() == onnx::AttributeProto::FLOAT || from.has_f()) to.numbers = {from.f()};
    if (from.has_t()) to.tensor = tensors.read(from.t());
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
    throw InputError(file, "input '{}' has the type {}", proto.name(),
                     onnx::TensorProto::DataType_Name(type.elem_type()))
        .with_hint("export the model in float32");
  }
  ModelFile::Input input{.name = proto.name(), .type = type.elem_type()};
  for (const auto& side : type.shape().dim())
    input.shape.push_back(std::clamp<Index>(side.dim_value(), 0, INT32_MAX));
  return input;
}

// Of every tensor, as ONNX Runtime will follow those that we never read.
std::set<std::string> external_files(const onnx::ModelProto& model, const std::string& file) {
  std::set<std::string> found;
  for_each_tensor(model, [&](const onnx::TensorProto& tensor) {
    if (external_file(tensor, file).empty()) return;
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") found.insert(entry.value());
    }
  });
  return found;
}

void read_graph(const onnx::GraphProto& graph, TensorReader& tensors, bool for_split,
                ModelFile& model) {
  try {
    for (const onnx::NodeProto& node : graph.node())
      append_in_qdq_form(read_node(node, tensors), model.nodes);
    const auto problem = [&](const std::string& output) {
      return unknown_operator(model, {&output, 1});
    };
    if (!for_split && std::ranges::all_of(model.outputs, [&](const auto& name) {
          return problem(name).has_value();
        }))
      throw Unsupported("{}", problem(model.outputs.front()).value());
    for (const onnx::TensorProto& tensor : graph.initializer())
      model.parameters[tensor.name()] = tensors.read(tensor);
    if (model.parameter_bytes() <= kMostBytesReadAtOnce) model.load_parameters();
  } catch (const Unsupported& error) {
    model.unsupported = error.what();
    model.parameters.clear();
  }
}

struct ParsedModel {
  explicit ParsedModel(const File& file) : proto(parse_model(file)), opset(standard_opset(proto)) {
    if (opset < kOldestOpset) {
      throw InputError(file.name(), "opset {} is too old", opset)
          .with_hint("export the model with {} or later", kOldestOpset);
    }
    other_files = external_files(proto, file.name());
    inputs = fed_inputs(proto.graph());
    if (inputs.empty())
      throw InputError(file.name(), "the model has no input").with_hint("export it again");
  }

  onnx::ModelProto proto;
  int opset;
  std::vector<const onnx::ValueInfoProto*> inputs;
  std::set<std::string> other_files;
};

Signature::TensorSpec spec_of(const onnx::ValueInfoProto& proto, const std::string& file) {
  const auto& tensor = proto.type().tensor_type();
  const std::optional<DType> type = from_onnx_type(tensor.elem_type());
  if (!type)
    throw InputError(file, "'{}' is not a tensor of real numbers or text", proto.name())
        .with_hint("export the model without it");
  Signature::TensorSpec spec = {proto.name(), *type, {}, tensor.has_shape()};
  for (const auto& side : tensor.shape().dim())
    spec.shape.push_back(side.dim_value() > 0 ? side.dim_value() : -1);
  if (!spec.has_rank) spec.shape = {-1};
  return spec;
}

}  // namespace

void prepare_onnx_parser() {
  google::protobuf::MessageFactory::generated_factory()->GetPrototype(
      onnx::ModelProto::descriptor());
}

Signature read_signature(const std::filesystem::path& path) {
  const File file = File::open(path);
  const ParsedModel parsed(file);
  const onnx::GraphProto& graph = parsed.proto.graph();
  Signature signature = {.batch_mixing = possible_batch_mixing(parsed.proto, path, parsed.inputs),
                         .weight_files = parsed.other_files,
                         .folded_bytes = bytes_to_fold(graph, parsed.inputs),
                         .session = session_bytes(parsed.proto),
                         .nodes = graph.node_size(),
                         .stored_bytes = file.size()};
  for (const auto* input : parsed.inputs) signature.inputs.push_back(spec_of(*input, file.name()));
  for (const auto& output : graph.output())
    signature.outputs.push_back(spec_of(output, file.name()));
  for (const std::string& other : parsed.other_files)
    signature.stored_bytes +=
        File::open(std::filesystem::absolute(path).parent_path() / other).size();
  return signature;
}

ModelFile read_onnx(const std::filesystem::path& path, bool for_split) {
  const File file = File::open(path);
  std::string stamp = fingerprint_of(path);
  TensorReader tensors(file);
  const ParsedModel parsed(file);
  ModelFile model{.name = file.name(),
                  .opset = parsed.opset,
                  .path = std::filesystem::absolute(path),
                  .fingerprint = std::move(stamp)};
  for (const std::string& other : parsed.other_files)
    model.weight_files.push_back(model.path.parent_path() / other);
  const onnx::GraphProto& graph = parsed.proto.graph();
  for (const auto& output : graph.output()) model.outputs.push_back(output.name());
  for (const auto* input : parsed.inputs) model.inputs.push_back(read_input(*input, model.name));
  read_graph(graph, tensors, for_split, model);
  for (const auto& entry : parsed.proto.metadata_props())
    model.metadata[entry.key()] = entry.value();
  for (const auto& function : parsed.proto.functions()) {
    if (function.domain() == kOwnDomain)
      model.local_functions.push_back(function.SerializeAsString());
  }
  restore_same_padding(model);
  return model;
}

}  // namespace tilewise
