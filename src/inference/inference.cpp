#include "inference/inference.hpp"

#include "array/validity.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "graph/describe.hpp"
#include "graph/passes.hpp"
#include "inference/arrays.hpp"
#include "model/lower.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

void check_options(const InferOptions& options, int channels) {
  if (options.argmax && options.threshold)
    throw UsageError("{} and {} exclude each other", option("argmax"), option("threshold"))
        .with_hint("give one");
  if (options.threshold && std::isnan(*options.threshold))
    throw UsageError(option("threshold", "nan"), "give a number");
  if (channels > 1) return;
  if (options.argmax)
    throw UsageError(option("argmax"), "the model gives one channel")
        .with_hint("use {} instead", option("threshold", "T"));
  if (options.activation == OutputActivation::softmax) {
    throw UsageError(option("activation", "softmax"), "the model gives one channel")
        .with_hint("use sigmoid instead");
  }
}

void check_saliency(const InferOptions& options) {
  const std::pair<bool, std::string_view> others[] = {{!options.window.empty(), "window"},
                                                      {options.tissue, "tissue"},
                                                      {options.tta, "tta"},
                                                      {options.planes, "planes"},
                                                      {options.argmax, "argmax"},
                                                      {options.threshold.has_value(), "threshold"}};
  for (const auto& [given, name] : others) {
    if (given)
      throw UsageError("{} and {} exclude each other", option("saliency"), option(name))
          .with_hint("give one");
  }
}

Graph lowered(const Inference& inference, const Extent& extent) {
  std::vector<int> channels(inference.inputs.size());
  std::ranges::transform(inference.inputs, channels.begin(), [](const Inference::Input& given) {
    return given.array->info().channels;
  });
  return lower(*inference.model, inference.rank(), extent, channels, inference.outputs());
}

void join_outputs(Graph& graph, const std::string& names) {
  const int first = graph.outputs.front();
  for (const int output : graph.outputs) {
    if (graph.nodes[output].extent == graph.nodes[first].extent &&
        graph.nodes[output].global == graph.nodes[first].global)
      continue;
    throw UsageError(option("output", names), "these differ in size, so they cannot be one result")
        .with_hint("give one at a time");
  }
  graph.outputs = {graph.add("outputs", Concat{}, graph.outputs)};
}

// The size that the model was made for, if the image has another and the options leave the choice.
std::optional<Extent> open_window(const Inference& inference) {
  const InferOptions& options = inference.options;
  if (options.whole || options.saliency) return std::nullopt;
  const auto exported = exported_extent(*inference.model, inference.rank(),
                                        inference.inputs.front().array->info().channels);
  return exported ? exported : inference.metadata_extent;
}

bool is_tied(const Inference& inference, const Extent& window) {
  Extent extent = inference.input().extent;
  if (inference.options.planes) extent[kZ] = 1;
  return extent != window && !size_dependence_of(inference.graph_at(window)).empty();
}

ArrayPtr apply_in_models_windows(Inference& inference, const Extent& window) {
  inference.options.window.assign(window.rbegin(), window.rbegin() + inference.rank());
  inference.is_window_from_model = true;
  return apply_in_windows(inference);
}

}  // namespace

std::vector<std::string> Inference::outputs() const {
  const auto exists = [&](std::string_view name) {
    return std::ranges::count(model->outputs, name) > 0;
  };
  if (options.output.empty()) return {model->outputs.front()};
  if (exists(options.output)) return {options.output};
  const std::vector<std::string_view> names = split(options.output, ',');
  if (!std::ranges::all_of(names, exists)) {
    throw UsageError(option("output", options.output), "the model's outputs are {}",
                     join(model->outputs, ", "));
  }
  return {names.begin(), names.end()};
}

void Inference::normalize_to(const Extent& extent) {
  inputs.clear();
  for (size_t i = 0; i < images.size(); ++i) {
    const auto& [how, mean, deviation] = scalings[i];
    inputs.push_back({normalize(crop(images[i].array(), Box::of(extent)), images[i], how, mean,
                                deviation, options.planes),
                      std::make_shared<ValidMeans>(options.planes)});
  }
}

std::vector<int> Inference::output_channels() const {
  Extent extent = input().extent;
  if (options.planes) extent[kZ] = 1;
  const Graph graph = lowered(*this, open_window(*this).value_or(extent));
  std::vector<int> counts(graph.outputs.size());
  std::ranges::transform(graph.outputs, counts.begin(),
                         [&](int node) { return graph.nodes[node].channels; });
  return counts;
}

Graph Inference::graph_at(const Extent& extent) const {
  Graph graph = lowered(*this, extent);
  if (graph.outputs.size() > 1) join_outputs(graph, options.output);
  return fuse(std::move(graph), options.saliency ? FusionMode::gradient : FusionMode::inference);
}

ArrayPtr apply_network(Inference& inference) {
  const InferOptions& options = inference.options;
  if (options.planes && inference.input().rank != 3)
    throw UsageError(option("planes"), "the input is one image")
        .with_hint("give a volume, or check {}", option("axes"));
  if (options.planes && options.tissue)
    throw UsageError("{} and {} exclude each other", option("planes"), option("tissue"))
        .with_hint("give one");
  if ((options.tta || options.blend) && inference.gives_labels()) {
    throw UsageError(option(options.tta ? "tta" : "blend"),
                     "the model gives labels, which have no mean")
        .with_hint("export it without its ArgMax, and use {}", option("argmax"));
  }
  if (inference.gives_labels() && (options.argmax || options.activation > OutputActivation::none))
    throw UsageError(option(options.argmax ? "argmax" : "activation"),
                     "the model gives labels already")
        .with_hint("leave it out");
  if (options.saliency) check_saliency(options);
  if (!options.window.empty()) return apply_in_windows(inference);
  const std::optional<Extent> window = open_window(inference);
  try {
    if (!window || !is_tied(inference, *window)) {
      if (!window && (options.overlap || options.blend))
        throw UsageError(option(options.overlap ? "overlap" : "blend"), "this is for {}",
                         option("window"))
            .with_hint("give that too");
      return apply_to_whole(inference);
    }
  } catch (const Unsupported& error) {
    if (!window)
      throw InputError("{}", error.message())
          .with_hint("use {} to run the model on patches", option("window", "SIZE"));
  }
  return apply_in_models_windows(inference, *window);
}

OutputGeometry output_geometry_of(const Graph& graph, const Extent& given) {
  const Graph::Node& node = graph.nodes[graph.outputs.front()];
  OutputGeometry result{.channels = node.channels, .global = node.global, .stride = node.stride};
  if (node.as<ArgMax>() != nullptr) result.classes = graph.nodes[node.inputs.front()].channels;
  for (int a = graph.sweep_axis(); a <= kX && !node.global; ++a) {
    result.offset[a] = graph.offsets(a)[graph.outputs.front()];
    const auto padding = static_cast<double>(graph.nodes.front().extent[a] - given[a]);
    result.extent[a] =
        std::max<Index>(node.extent[a] - static_cast<Index>(padding / node.stride[a] + 1e-6), 1);
    // A model may round its sides up. What it makes of that, or of the padding, is not the image's.
    const double inside = std::ceil(static_cast<double>(given[a]) / node.stride[a] - 1e-6);
    const auto rounds_up_for = [&](const Graph::Node& other) {
      return !other.global && other.stride[a] > 1 &&
             node.extent[a] == round_up(given[a], std::llround(other.stride[a]));
    };
    const bool rounds = node.stride[a] == 1 && std::ranges::any_of(graph.nodes, rounds_up_for);
    if ((padding > 0 || rounds) && result.offset[a] == 0)
      result.extent[a] = std::min(result.extent[a], static_cast<Index>(inside));
  }
  return result;
}

void add_postprocessing(Graph& graph, const InferOptions& options) {
  int& output = graph.outputs.front();
  const int channels = graph.nodes[output].channels;
  check_options(options, channels);
  if (options.activation > OutputActivation::none) {
    const Op op = options.activation == OutputActivation::sigmoid
                      ? Op(Activation{Activation::Kind::sigmoid})
                      : Softmax{};
    output = graph.add("activation", op, {output});
  }
  if (options.argmax) output = graph.add("argmax", ArgMax{}, {output});
  if (!options.threshold) return;
  const Activation above = {Activation::Kind::greater, static_cast<float>(*options.threshold)};
  output = graph.add("threshold", above, {output});
}

ArrayInfo describe_result(const Inference& inference, const OutputGeometry& scores) {
  const InferOptions& options = inference.options;
  const ArrayInfo& input = inference.input();
  ArrayInfo info{.rank = scores.global ? 0 : input.rank,
                 .extent = scores.extent,
                 .channels = options.argmax ? 1 : scores.channels,
                 .channel_axis = !options.argmax || scores.global,
                 .dtype = DType::f32,
                 .time = input.time,
                 .position = input.position.compose(scores.to_input()),
                 .labels = options.argmax || options.threshold || inference.gives_labels()};
  ArrayInfo together{.dtype = DType::f32, .may_hold_nan = false};  // Invalid where any input is.
  for (const Inference::Input& given : inference.inputs) {
    const ArrayInfo& own = given.array->info();
    std::ranges::copy(own.sources, std::back_inserter(info.sources));
    if (scores.global) continue;
    together.may_hold_nan = together.may_hold_nan || own.may_hold_nan;
    if (own.no_data) together.no_data = own.no_data;
  }
  const Index own_classes = scores.classes > 0 ? scores.classes : kMaxChannels;
  if (info.labels)
    info.dtype = label_type(options.threshold ? 2
                            : options.argmax  ? scores.channels
                                              : own_classes,
                            together);
  inherit_validity(together, info);
  return info;
}

InferenceInputs::InferenceInputs(Job& job, const Inference& inference)
    : job_(job), inference_(inference) {
  if (inference.tissue) measure_ = inference.tissue->open(job);
}

WorkEstimate InferenceInputs::open(const std::vector<Box>& regions) {
  double pixels = 0;
  const WorkEstimate work = job_.cost_estimator().measure_nested([&] {
    for (size_t i = 0; i < regions.size(); ++i) {
      const auto& [array, means] = inference_.inputs[i];
      readers_.push_back(std::make_unique<ImputingReader>(job_, *array, regions[i], 0, means));
      pixels += static_cast<double>(regions[i].volume());
    }
  });
  return work * (1 / pixels);
}

void InferenceInputs::start() {
  if (inference_.refusal) throw Error(*inference_.refusal);
  if (measure_) tissue_ = std::exchange(measure_, {})();
  if (is_all_glass())
    return job_.warn(message("{} found none, so the whole result is 0", option("tissue")));
  for (const auto& reader : readers_) reader->start();
}

void InferenceInputs::mark_invalid(const View& out, const ArrayInfo& result,
                                   const OutputGeometry& geometry) const {
  if (result.rank == 0) return;
  for (const auto& reader : readers_) reader->mark(out, geometry.to_input(), no_data_pixel(result));
}

std::optional<Mask> InferenceInputs::mask() const {
  if (!tissue_) return std::nullopt;
  const ArrayInfo& info = inference_.input();
  const Index cell = tissue_cell(info);
  return Mask{cell,
              {1, std::ssize(tissue_->with_margin), ceil_div(info.extent[kX], cell)},
              tissue_->with_margin};
}

}  // namespace tilewise
