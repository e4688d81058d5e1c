#include "model/lower.hpp"

#include "model/onnx/lowering/operators.hpp"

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

std::string axes_of(const ModelFile& model, const ModelFile::Input& input, int rank, int channels) {
  const std::string spatial(rank, 'x');
  if (!input.axes.empty()) return input.axes;
  return has_channels_last(model, input, rank, channels) ? "b" + spatial + "c" : "bc" + spatial;
}

bool is_spatial(char letter) { return letter != 'b' && letter != 'c'; }

std::optional<Extent> fixed_extent(const ModelFile::Input& input, std::string_view axes) {
  Extent extent = {1, 1, 1};
  if (input.shape.size() != axes.size()) return std::nullopt;
  int next = kX;
  for (auto i = std::ssize(axes) - 1; i >= 0; --i) {
    if (is_spatial(axes[i])) extent[next--] = input.shape[i];
  }
  return volume(extent) > 0 ? std::optional(extent) : std::nullopt;
}

std::vector<Lowering::Input> describe_inputs(const ModelFile& model, int rank, const Extent& extent,
                                             std::span<const int> channels) {
  ensure(channels.size() == model.inputs.size(), "each of a model's inputs has an image");
  std::vector<Lowering::Input> inputs;
  for (size_t i = 0; i < channels.size(); ++i) {
    check_input(model, i, rank, channels[i]);
    inputs.push_back({model.inputs[i].name, extent, channels[i],
                      axes_of(model, model.inputs[i], rank, channels[i])});
  }
  return inputs;
}

// One of ONNX's own operators, with no subgraph and no chance.
bool is_function_of_inputs(const ModelFile::Node& node) {
  constexpr std::string_view kOthers[] = {"If", "Loop", "Scan", "Bernoulli", "Multinomial"};
  return node.type.find('.') == std::string::npos && !node.type.starts_with("Random") &&
         std::ranges::count(kOthers, node.type) == 0;
}

// The graph at the size of the export, which tells what the sizes baked into it meant.
std::optional<Lowering::Result> lower_as_exported(const ModelFile& model, int rank,
                                                  std::vector<Lowering::Input> inputs,
                                                  std::span<const std::string> outputs,
                                                  const TrainingMode* training_mode) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Extent> extent = fixed_extent(model.inputs[i], inputs[i].axes);
    if (!extent) return std::nullopt;
    inputs[i].extent = *extent;
  }
  try {
    return Lowering(model, rank, inputs, nullptr, training_mode).run(outputs);
  } catch (const SizeMismatch&) {
    return std::nullopt;
  }
}

}  // namespace

bool check_input(const ModelFile& model, size_t input, int rank, int channels) {
  const std::string& name = model.inputs[input].name;
  const std::vector<Index>& shape = model.inputs[input].shape;
  const std::string& given = model.inputs[input].axes;
  const Index own_rank = !given.empty()  ? std::ranges::count_if(given, is_spatial)
                         : shape.empty() ? rank
                                         : std::ssize(shape) - 2;
  if (own_rank != rank) {
    throw InputError(model.name, "input '{}' has {} spatial axes, and the image has {}", name,
                     std::max<Index>(own_rank, 0), rank)
        .with_hint("use a {}-D model, {}or check {}", rank,
                   rank == 3 && own_rank == 2
                       ? message("pass {} to run this on each plane, ", option("planes"))
                       : "",
                   option("axes"));
  }
  const std::string axes = axes_of(model, model.inputs[input], rank, channels);
  const size_t side = axes.find('c');
  const Index stated = side == std::string::npos ? 1 : shape.empty() ? 0 : shape[side];
  if (stated != 0 && stated != channels) {
    throw InputError(model.name, "input '{}' takes {} channels, and the image has {}", name, stated,
                     channels)
        .with_hint("convert the image, or check {}", option("axes"));
  }
  return axes.ends_with('c');
}

int stated_channels(const ModelFile& model, size_t input, int rank) {
  const std::vector<Index>& shape = model.inputs[input].shape;
  if (rank < 1 || shape.empty()) return 0;
  const size_t side = axes_of(model, model.inputs[input], rank, 0).find('c');
  return side == std::string::npos ? 1 : static_cast<int>(shape[side]);
}

std::optional<Extent> exported_extent(const ModelFile& model, int rank, int channels) {
  check_input(model, 0, rank, channels);
  return fixed_extent(model.inputs.front(), axes_of(model, model.inputs.front(), rank, channels));
}

std::optional<std::string> unknown_operator(const ModelFile& model,
                                            std::span<const std::string> outputs) {
  std::set<std::string> unknown;
  const ModelFile::Node* first = nullptr;
  std::set<std::string_view> of_pixels;
  for (const ModelFile::Input& input : model.inputs) of_pixels.insert(input.name);
  for (const ModelFile::Node* node : model.upstream_nodes(outputs)) {
    const bool reads_pixels = std::ranges::any_of(
        node->inputs, [&](const std::string& name) { return of_pixels.contains(name); });
    if (reads_pixels && node->type != "Shape")
      of_pixels.insert(node->outputs.begin(), node->outputs.end());
    if (!reads_pixels && is_function_of_inputs(*node)) continue;
    if (find_operator(node->type) != nullptr || find_folding(node->type) != nullptr) continue;
    if (first == nullptr) first = node;
    if (node->type != first->type) unknown.insert(node->type);
  }
  if (first == nullptr) return std::nullopt;
  return text("{}: node '{}' is a {}, which is not supported{}", model.name, first->name,
              first->type, unknown.empty() ? "" : " (nor is " + join(unknown, ", ") + ")");
}

std::set<std::string> images_that_lower(const ModelFile& model, int rank, const Extent& extent,
                                        std::span<const int> channels,
                                        const std::string& output) try {
  if (!model.unsupported.empty()) return {};
  return Lowering(model, rank, describe_inputs(model, rank, extent, channels), nullptr, nullptr)
      .find_images({&output, 1});
} catch (const SizeMismatch&) {
  return {};
}

Graph lower(const ModelFile& model, int rank, const Extent& extent, std::span<const int> channels,
            std::span<const std::string> outputs, const TrainingMode* training_mode) {
  if (outputs.empty()) outputs = model.outputs;
  if (const auto problem = unknown_operator(model, outputs)) throw Unsupported("{}", *problem);
  if (!model.unsupported.empty()) throw Unsupported("{}", model.unsupported);
  std::vector<Lowering::Input> inputs = describe_inputs(model, rank, extent, channels);
  const auto exported = lower_as_exported(model, rank, inputs, outputs, training_mode);
  while (true) {
    try {
      return Lowering(model, rank, inputs, exported ? &*exported : nullptr, training_mode)
          .run(outputs)
          .graph;
    } catch (const SizeMismatch& mismatch) {
      for (Lowering::Input& input : inputs) ++input.extent[mismatch.axis];
      if (inputs.front().extent[mismatch.axis] > extent[mismatch.axis] + kMostPadding) {
        throw Unsupported("{}, and no padding up to {} pixels helps, so its size is fixed",
                          mismatch.what(), kMostPadding);
      }
    }
  }
}

}  // namespace tilewise
