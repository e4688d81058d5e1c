#include "model/split.hpp"

#include "model/lower.hpp"
#include "model/onnx/read.hpp"

namespace tilewise {
namespace {

constexpr int kRank = 2;

// A subgraph may read any value of the outer graph, without listing it.
bool has_subgraph(const ModelFile::Node& node) {
  return node.type == "If" || node.type == "Loop" || node.type == "Scan";
}

std::shared_ptr<const ModelFile> with_parameters(const ModelFile& model) {
  model.check_unchanged();
  const auto again = std::make_shared<ModelFile>(read_onnx(model.path, true));
  again->name = model.name;
  again->inputs = model.inputs;
  return again;
}

// Returns the nodes between these images and an output. Its inputs have no shapes yet.
ModelFile tail_after(const ModelFile& model, const std::set<std::string>& images,
                     const std::string& output) {
  ModelFile whole = model;
  std::erase_if(whole.nodes, [&](const ModelFile::Node& node) {
    return std::ranges::all_of(node.outputs,
                               [&](const auto& name) { return images.contains(name); });
  });
  ModelFile tail = {.name = model.name,
                    .opset = model.opset,
                    .outputs = {output},
                    .path = model.path,
                    .fingerprint = model.fingerprint,
                    .is_part = true};
  std::set<std::string> read;
  for (const ModelFile::Node* node : whole.upstream_nodes(tail.outputs)) {
    tail.nodes.push_back(*node);
    read.insert(node->inputs.begin(), node->inputs.end());
  }
  for (const ModelFile::Node& node : tail.nodes) {
    for (const std::string& name : node.outputs) read.erase(name);
  }
  for (const std::string& name : read) {
    if (images.contains(name))
      tail.inputs.push_back({.name = name, .type = model.inputs.front().type});
  }
  return tail;
}

}  // namespace

std::optional<SplitModel> split_model(std::shared_ptr<const ModelFile> whole, const Extent& extent,
                                      std::span<const int> channels, const std::string& output) {
  if (std::ranges::any_of(whole->nodes, has_subgraph)) return std::nullopt;
  if (!whole->unsupported.empty()) whole = with_parameters(*whole);
  const ModelFile& model = *whole;
  ModelFile tail =
      tail_after(model, images_that_lower(model, kRank, extent, channels, output), output);
  if (tail.inputs.empty()) return std::nullopt;
  std::vector<std::string> names(tail.inputs.size());
  std::ranges::transform(tail.inputs, names.begin(), &ModelFile::Input::name);
  Graph front = lower(model, kRank, extent, channels, names);
  const auto convolves = [](const Graph::Node& node) { return node.as<Convolution>() != nullptr; };
  if (std::ranges::none_of(front.nodes, convolves)) return std::nullopt;
  for (size_t i = 0; i < names.size(); ++i) {
    const Graph::Node& node = front.nodes[front.outputs[i]];
    tail.inputs[i].shape = {model.batch(), node.channels, node.extent[kY], node.extent[kX]};
  }
  return SplitModel{std::move(whole), std::move(front),
                    std::make_shared<const ModelFile>(std::move(tail))};
}

}  // namespace tilewise
