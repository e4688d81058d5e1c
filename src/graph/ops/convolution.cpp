#include "graph/ops/convolution.hpp"

#include <utility>

#include "base/error.hpp"
#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {
namespace {

// Returns the weights of `op` from its input channel `first` on, scaled, in the layout of `back`.
std::vector<float> backward_weights(const Convolution& op, const Convolution& back, int first,
                                    bool mirrors) {
  const Index taps = volume(op.kernel());
  const Index ins = back.out_channels / op.groups;
  const Index outs = op.out_channels / op.groups;
  std::vector<float> weights(op.out_channels * ins * taps);
  const Index back_stride = back.filter_offset(1, 0);
  const Index own_stride = op.filter_offset(0, 1);
  for (Index out = 0; out < op.out_channels; ++out) {
    const float* from = op.filter(out, first);
    const Index to = back.filter_offset(out / outs * ins, out % outs);
    for (Index in = 0; in < ins; ++in) {
      for (Index t = 0; t < taps; ++t)
        weights[to + in * back_stride + (mirrors ? taps - 1 - t : t)] =
            from[in * own_stride + t] * op.scale[out];
    }
  }
  return weights;
}

// Returns the convolution that maps the gradient of a node's output to that of `count` of its input
// channels. With a stride of 1 it is an ordinary convolution with mirrored kernels, for which there
// are faster algorithms. A transposed one has the same layout, so for a few pixels it is better, if
// it can share the weights.
Convolution backward_data_of(const Graph::Node& node, int samples, int first, int count) {
  constexpr Index kFewPixels = 64;
  const auto& op = std::get<Convolution>(*node.op);
  const auto has_unit_stride = [](const SlidingWindow& window) {
    return window.stride == 1 && std::max(window.pad_begin, window.pad_end) < window.span();
  };
  const bool covers_all = volume(node.extent) == 1 && volume(op.kernel()) > 1;
  const bool can_share = count == op.in_channels() && !node.param_provenance.learns_scale() &&
                         std::ranges::count(op.scale, 1) == op.out_channels;
  const bool mirrors = !op.transposed && !covers_all &&
                       std::ranges::all_of(op.window, has_unit_stride) &&
                       (!can_share || samples * volume(node.extent) > kFewPixels);
  Convolution back = {.window = op.window,
                      .transposed = !op.transposed && !mirrors,
                      .groups = op.groups,
                      .input_channels = {op.out_channels},
                      .out_channels = count,
                      .scale = std::vector(count, 1.0F),
                      .bias = std::vector(count, 0.0F)};
  for (SlidingWindow& window : back.window) {
    if (back.transposed && covers_all) window.stride = window.span();  // One tap for each pixel.
    if (!mirrors) continue;
    window.pad_begin = window.span() - 1 - window.pad_begin;
    window.pad_end = window.span() - 1 - window.pad_end;
  }
  if (can_share && !mirrors) {
    back.weights = op.weights;
    return back;
  }
  back.weights = Weights::computed(
      Index{op.out_channels} * (count / op.groups) * volume(op.kernel()),
      [op, back, first, mirrors] { return backward_weights(op, back, first, mirrors); });
  return back;
}

void add_param_gradients(const Convolution& op, BackwardBuilder& graph, int dy) {
  const ParamProvenance& provenance = graph.node().param_provenance;
  LayerGradient layer = {provenance, op};
  if (!provenance.stages.empty() && !(op.relu_clip == ReluClip{} && graph.is_only_centred()))
    layer.sums = graph.result(graph.add(GlobalPool{GlobalPool::Kind::sum}, {dy}, dy));
  const bool needs_weights = provenance.weights || provenance.learns_scale();
  for (size_t i = 0; i < op.input_channels.size() && needs_weights; ++i) {
    const int x = graph.input(i);
    const auto [first, second] = op.transposed ? std::pair{x, dy} : std::pair{dy, x};
    const ConvBackwardWeights wgrad = {op.window, op.groups, graph[first].channels,
                                       graph[second].channels};
    layer.weight_nodes.push_back(
        graph.result(graph.add(wgrad, {first, second}, first, static_cast<int>(wgrad.weights()))));
  }
  graph.add_layer(std::move(layer));
}

}  // namespace

std::string Convolution::describe() const {
  std::string words =
      text("{} {}", transposed ? "ConvTranspose" : "Conv", describe_windows(window));
  if (groups > 1) words += text(" groups {}", groups);
  if (residual) words += " + Add";
  if (activation) words += " + activation";
  return words;
}

TensorShape Convolution::shape(std::span<const TensorShape> inputs) const {
  TensorShape out = {inputs[0].extent, out_channels, inputs[0].stride};
  for (const int a : kAxes) {
    const SlidingWindow& w = window[a];
    Index& size = out.extent[a];
    size = transposed ? w.covered_by({0, size}).end + output_padding[a] - w.pad_end : w.count(size);
    out.stride[a] *= transposed ? 1 / static_cast<double>(w.stride) : static_cast<double>(w.stride);
  }
  return out;
}

AxisRelation Convolution::relation(size_t input, int axis) const {
  const bool is_residual = input >= input_channels.size();
  return is_residual ? AxisRelation{} : AxisRelation{window[axis], transposed};
}

void Convolution::flip(int axis, Index input_size, Index output_size) {
  SlidingWindow& own = window[axis];
  const Index positions = transposed ? input_size : output_size;
  const Index covered = transposed ? output_size : input_size;
  own.pad_end = own.pad_begin;
  own.pad_begin = (positions - 1) * own.stride + own.span() - own.pad_end - covered;
  if (own.kernel == 1) return;
  weights = Weights::computed(weights.size(), [from = weights, extent = kernel(), axis] {
    std::vector<float> flipped = *from;
    reverse_along(flipped, extent, axis, 1);
    return flipped;
  });
}

void Convolution::backward(BackwardBuilder& graph, int dy) const {
  ensure(!activation, "a graph is fused for its gradient");
  dy = graph.through_relu(relu_clip, dy);
  if (residual) graph.accumulate_if_required(graph.node().inputs.back(), [&] { return dy; });
  int first = 0;
  for (size_t i = 0; i < input_channels.size(); first += input_channels[i++]) {
    const int x = graph.input(i);
    if (!graph.requires_grad(x)) continue;
    Convolution back =
        backward_data_of(graph.node(), graph.options().samples, first, input_channels[i]);
    std::vector<int> inputs = {dy};
    back.residual = graph.has_gradient(x) && !graph[x].global;
    if (back.residual) inputs.push_back(graph.take_gradient(x));
    graph.accumulate(x, graph.add_over_input(std::move(back), std::move(inputs), x));
  }
  if (!graph.node().param_provenance.parameters().empty()) add_param_gradients(*this, graph, dy);
}

std::string ConvBackwardWeights::describe() const {
  return text("{} {}{}", kTraits.name, describe_windows(window),
              groups > 1 ? text(" groups {}", groups) : "");
}

AxisRelation ConvBackwardWeights::relation(size_t input, int axis) const {
  return input == 1 ? AxisRelation{window[axis]} : AxisRelation{};
}

}  // namespace tilewise
