#include "serve/models/admission.hpp"

#include "core/parse.hpp"

namespace tilewise::serve {
namespace {

const Signature::Port& port_named(std::span<const Signature::Port> ports, const std::string& name,
                                  std::string_view kind) {
  const auto found = std::ranges::find(ports, name, &Signature::Port::name);
  if (found != ports.end()) return *found;
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Signature::Port::name);
  fail(Fault::usage, "the model has no {} '{}'; choose from {}", kind, name, join(names, ", "));
}

void check_tensor(const AnyTensor& tensor, const Signature::Port& port) {
  if (tensor.type != port.type)
    fail(Fault::usage, "its datatype is {}, and the model takes {}", name_of(tensor.type),
         name_of(port.type));
  const Index count = checked_count(tensor.shape);
  if (port.has_rank && !std::ranges::equal(port.shape, tensor.shape, [](Index stated, Index given) {
        return stated < 0 || stated == given;
      }))
    fail(Fault::usage, "its shape is {}, and the model takes {}", shape_text(tensor.shape),
         shape_text(port.shape));
  std::string_view texts = tensor.bytes;
  for (Index i = tensor.type == Element::text ? count : 0; i > 0; --i) take_text(texts);
  const size_t expected = tensor.type == Element::text ? tensor.bytes.size() - texts.size()
                                                       : count * size_of(tensor.type);
  if (tensor.bytes.size() != expected)
    fail(Fault::usage, "it has {} bytes, and its shape {} takes {}", tensor.bytes.size(),
         shape_text(tensor.shape), expected);
  if (tensor.type == Element::boolean &&
      std::ranges::any_of(tensor.bytes, [](unsigned char byte) { return byte > 1; }))
    fail(Fault::usage, "a BOOL is a byte of 0 or 1");
}

}  // namespace

void conform(Inquiry& inquiry, const Signature& signature) {
  std::vector<NamedTensor>& inputs = inquiry.inputs;
  for (const NamedTensor& input : inputs) {
    const Signature::Port& port = port_named(signature.inputs, input.name, "input");
    naming(text("input '{}'", input.name), [&] { check_tensor(input.tensor, port); });
  }
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const std::string& name = signature.inputs[i].name;
    const auto count = std::ranges::count(inputs, name, &NamedTensor::name);
    if (count != 1)
      fail(Fault::usage, "input '{}' is {}", name, count == 0 ? "missing" : "given twice");
    std::swap(inputs[i], *std::ranges::find(inputs, name, &NamedTensor::name));
  }
  for (const Inquiry::Wanted& wanted : inquiry.outputs) {
    if (port_named(signature.outputs, wanted.name, "output").type == Element::text &&
        wanted.classes > 0)
      fail(Fault::usage, "output '{}' is text, which has no classes", wanted.name);
    if (std::ranges::count(inquiry.outputs, wanted.name, &Inquiry::Wanted::name) > 1)
      fail(Fault::usage, "output '{}' is asked for twice", wanted.name);
  }
  if (!inquiry.outputs.empty()) return;
  for (const Signature::Port& port : signature.outputs) inquiry.outputs.push_back({port.name});
}

bool may_have_batch_axis(const Signature& signature) {
  const auto is_free = [](const Signature::Port& port) {
    return !port.shape.empty() && port.shape.front() < 0;
  };
  return std::ranges::all_of(signature.inputs, is_free) &&
         std::ranges::all_of(signature.outputs, is_free);
}

}  // namespace tilewise::serve
