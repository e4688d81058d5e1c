#include "stream/inference.hpp"

#include "core/fail.hpp"
#include "graph/fuse.hpp"
#include "graph/lower.hpp"
#include "stream/network_array.hpp"
#include "stream/padded_reader.hpp"
#include "stream/window_array.hpp"

namespace tilewise {
namespace {

void check_options(const InferOptions& options, int channels) {
  if (options.argmax && options.threshold)
    fail(Fault::usage, "--argmax and --threshold exclude each other; give one");
  if (options.threshold && std::isnan(*options.threshold))
    fail(Fault::usage, "--threshold nan: give a number");
  if (channels > 1) return;
  if (options.argmax)
    fail(Fault::usage, "--argmax: the model gives one channel; use --threshold T instead");
  if (options.activation == OutputActivation::softmax) {
    fail(Fault::usage, "--activation softmax: the model gives one channel; use sigmoid instead");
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
    if (given) fail(Fault::usage, "--saliency and --{} exclude each other; give one", name);
  }
}

}  // namespace

const std::string& Inference::output() const {
  if (options.output.empty()) return model->outputs.front();
  if (std::ranges::count(model->outputs, options.output) == 0) {
    fail(Fault::usage, "--output {}: the model's outputs are {}", options.output,
         join(model->outputs, ", "));
  }
  return options.output;
}

Graph Inference::graph_at(const Extent& extent) const {
  std::vector<int> channels(inputs.size());
  std::ranges::transform(inputs, channels.begin(),
                         [](const ArrayPtr& array) { return array->info().channels; });
  return fuse(lower(*model, rank(), extent, channels, {&output(), 1}),
              options.saliency ? Use::gradient : Use::inference);
}

ArrayPtr apply_network(const Inference& inference) {
  const InferOptions& options = inference.options;
  if (options.planes && inference.input().rank != 3)
    fail(Fault::usage, "--planes: the input is one image; give a volume, or check --axes");
  if (options.planes && (!options.window.empty() || options.tissue))
    fail(Fault::usage, "--planes and --{} exclude each other; give one",
         options.tissue ? "tissue" : "window");
  if ((options.tta || options.blend) && inference.gives_labels()) {
    fail(Fault::usage,
         "--{}: the model gives labels, which have no mean; export it without its ArgMax, and use "
         "--argmax",
         options.tta ? "tta" : "blend");
  }
  if (options.saliency) check_saliency(options);
  if (!options.window.empty()) return apply_in_windows(inference);
  if (options.overlap || options.blend)
    fail(Fault::usage, "--{}: this is for --window; give that too",
         options.overlap ? "overlap" : "blend");
  try {
    return apply_to_whole(inference);
  } catch (const Unsupported& error) {
    fail(Fault::input, "{}; use --window SIZE to run the model on patches", error.what());
  }
}

Footprint footprint_of(const Graph& graph, const Extent& given) {
  const Graph::Node& node = graph.nodes[graph.outputs.front()];
  Footprint result{.channels = node.channels, .global = node.global, .stride = node.stride};
  for (int a = graph.sweep_axis(); a <= kX && !node.global; ++a) {
    result.lead[a] = graph.lead(graph.outputs.front(), a);
    const auto padding = static_cast<double>(graph.nodes.front().extent[a] - given[a]);
    result.extent[a] =
        std::max<Index>(node.extent[a] - static_cast<Index>(padding / node.stride[a] + 1e-6), 1);
    // A model may round its sides up. What it makes of the padding is not the image's.
    const double inside = std::ceil(static_cast<double>(given[a]) / node.stride[a] - 1e-6);
    if (padding > 0 && result.lead[a] == 0)
      result.extent[a] = std::min(result.extent[a], static_cast<Index>(inside));
  }
  return result;
}

void add_last_steps(Graph& graph, const InferOptions& options) {
  int& output = graph.outputs.front();
  const int channels = graph.nodes[output].channels;
  check_options(options, channels);
  if (options.activation != OutputActivation::none) {
    const Op op = options.activation == OutputActivation::sigmoid
                      ? Op(Activation{Activation::Kind::sigmoid})
                      : Softmax{};
    output = graph.add_pointwise("activation", op, output, channels);
  }
  if (options.argmax) output = graph.add_pointwise("argmax", ArgMax{}, output, 1);
  if (!options.threshold) return;
  const Activation step = {Activation::Kind::step, static_cast<float>(*options.threshold)};
  output = graph.add_pointwise("threshold", step, output, channels);
}

ArrayInfo describe_result(const Inference& inference, const Footprint& scores) {
  const InferOptions& options = inference.options;
  const ArrayInfo& input = inference.input();
  ArrayInfo info{.rank = scores.global ? 0 : input.rank,
                 .extent = scores.extent,
                 .channels = options.argmax ? 1 : scores.channels,
                 .channel_axis = !options.argmax || scores.global,
                 .dtype = DType::f32,
                 .labels = options.argmax || options.threshold};
  const bool few = options.threshold || scores.channels <= highest_of(DType::u8) + 1;
  if (info.labels) info.dtype = few ? DType::u8 : DType::u16;
  for (int a = kX; a > kX - info.rank; --a) info.spacing[a] = input.spacing[a] * scores.stride[a];
  info.placement = input.placement.behind(Affine::covering(scores.stride, scores.lead));
  for (const ArrayPtr& array : inference.inputs)
    std::ranges::copy(array->info().sources, std::back_inserter(info.sources));
  return info;
}

InferenceInputs::InferenceInputs(Job& job, const Inference& inference)
    : job_(job), inference_(inference) {
  if (inference.tissue) measure_ = inference.tissue->open(job);
}

Effort InferenceInputs::open(const std::vector<Box>& regions) {
  double pixels = 0;
  const Effort effort = job_.forecast().apart([&] {
    for (size_t i = 0; i < regions.size(); ++i) {
      readers_.push_back(open_padded(*inference_.inputs[i], job_, regions[i], 0));
      pixels += static_cast<double>(regions[i].volume());
    }
  });
  return effort * (1 / pixels);
}

void InferenceInputs::start() {
  if (measure_) tissue_ = std::exchange(measure_, {})();
  if (is_all_glass()) return job_.warn("--tissue found none, so the whole result is 0");
  for (const auto& reader : readers_) reader->start();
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
