#include "graph/lower.hpp"

#include <set>

#include "graph/onnx/operators.hpp"

namespace tilewise {
namespace {

constexpr Index kMostPadding = 4096;

// As TensorFlow has them.
bool has_channels_last(const ModelFile& model, const ModelFile::Input& input, int rank,
                       int channels) {
  constexpr Index kMostColours = 4;
  const std::vector<Index>& shape = input.shape;
  if (!shape.empty() && shape[1] != channels && shape.back() >= 1 && shape.back() <= kMostColours &&
      (shape[1] == 0 || shape[1] > kMostColours))
    return true;
  const auto first = std::ranges::find_if(model.nodes, [](const ModelFile::Node& node) {
    return node.type == "Transpose" || node.type == "Conv";
  });
  if (first == model.nodes.end() || !first->attributes.contains("perm")) return false;
  const std::vector<double>& order = first->attributes.find("perm")->second.numbers;
  const bool may_be = shape.empty() || shape[1] == 0 || shape.back() != 0;
  return may_be && std::ssize(order) == rank + 2 && order[1] == rank + 1 && order[2] == 1;
}

std::vector<Lowering::Input> describe_inputs(const ModelFile& model, int rank, const Extent& extent,
                                             std::span<const int> channels) {
  ensure(channels.size() == model.inputs.size(), "each of a model's inputs has an image");
  std::vector<Lowering::Input> inputs;
  for (size_t i = 0; i < channels.size(); ++i) {
    const bool last = check_input(model, i, rank, channels[i]);
    inputs.push_back({model.inputs[i].name, extent, channels[i], last});
  }
  return inputs;
}

// The graph at the size of the export, which tells what the sizes baked into it meant.
std::optional<Lowering::Result> lower_as_exported(const ModelFile& model, int rank,
                                                  std::vector<Lowering::Input> inputs,
                                                  std::span<const std::string> outputs,
                                                  const Tracing* tracing) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<Index>& shape = model.inputs[i].shape;
    if (shape.empty()) return std::nullopt;
    const auto sides = std::span(shape).subspan(inputs[i].channels_last ? 1 : 2, rank);
    if (std::ranges::count(sides, 0) > 0) return std::nullopt;
    std::ranges::copy(sides, inputs[i].extent.end() - rank);
  }
  try {
    return Lowering(model, rank, inputs, nullptr, tracing).run(outputs);
  } catch (const SizeMismatch&) {
    return std::nullopt;
  }
}

}  // namespace

bool check_input(const ModelFile& model, size_t input, int rank, int channels) {
  const std::string& name = model.inputs[input].name;
  const std::vector<Index>& shape = model.inputs[input].shape;
  if (!shape.empty() && std::ssize(shape) != rank + 2) {
    fail(Fault::input,
         "{}: input '{}' has {} axes, and an image of {} spatial axes needs {}; use a {}-D "
         "model, {}or check --axes",
         model.name, name, shape.size(), rank, rank + 2, rank,
         rank == 3 && shape.size() == 4 ? "pass --planes to run this on each plane, " : "");
  }
  const bool last = has_channels_last(model, model.inputs[input], rank, channels);
  const Index stated = shape.empty() ? 0 : shape[last ? rank + 1 : 1];
  if (stated != 0 && stated != channels) {
    fail(Fault::input,
         "{}: input '{}' takes {} channels, and the image has {}; convert the image, or check "
         "--axes",
         model.name, name, stated, channels);
  }
  return last;
}

std::optional<std::string> unknown_operator(const ModelFile& model,
                                            std::span<const std::string> outputs) {
  std::set<std::string> unknown;
  const ModelFile::Node* first = nullptr;
  for (const ModelFile::Node* node : model.nodes_behind(outputs)) {
    if (find_operator(node->type) != nullptr || find_folding(node->type) != nullptr) continue;
    if (first == nullptr) first = node;
    if (node->type != first->type) unknown.insert(node->type);
  }
  if (first == nullptr) return std::nullopt;
  return text("{}: node '{}' is a {}, which is not supported{}", model.name, first->name,
              first->type, unknown.empty() ? "" : " (nor is " + join(unknown, ", ") + ")");
}

Graph lower(const ModelFile& model, int rank, const Extent& extent, std::span<const int> channels,
            std::span<const std::string> outputs, const Tracing* tracing) {
  if (outputs.empty()) outputs = model.outputs;
  if (const auto problem = unknown_operator(model, outputs)) throw Unsupported(*problem);
  if (!model.unsupported.empty()) throw Unsupported(model.unsupported);
  std::vector<Lowering::Input> inputs = describe_inputs(model, rank, extent, channels);
  const auto exported = lower_as_exported(model, rank, inputs, outputs, tracing);
  while (true) {
    try {
      return Lowering(model, rank, inputs, exported ? &*exported : nullptr, tracing)
          .run(outputs)
          .graph;
    } catch (const SizeMismatch& mismatch) {
      for (Lowering::Input& input : inputs) ++input.extent[mismatch.axis];
      if (inputs.front().extent[mismatch.axis] > extent[mismatch.axis] + kMostPadding) {
        throw Unsupported(text("{}, and no padding up to {} pixels helps, so its size is fixed",
                               mismatch.what(), kMostPadding));
      }
    }
  }
}

}  // namespace tilewise
