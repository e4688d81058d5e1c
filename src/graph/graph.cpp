#include "graph/graph.hpp"

namespace tilewise {
namespace {

template <class Layer>
const Layer* pulled_back(const Graph::Node& node) {
  const auto* op = node.as<Vjp>();
  return op != nullptr ? std::get_if<Layer>(&op->layer) : nullptr;
}

bool rule_moves_along(const AxisMap& map, Index by, Index input_by) {
  if (const auto* pool = std::get_if<PoolMap>(&map.rule))
    return by * pool->window.stride == input_by;
  if (const auto* resize = std::get_if<ResizeMap>(&map.rule))
    return by * resize->slope == input_by * resize->divisor;
  return by == input_by && std::get<PadMap>(map.rule).border != Border::wrap;
}

}  // namespace

bool Graph::reduces(int node) const {
  const Node& own = nodes[node];
  return own.op && is_reduction(*own.op) &&
         std::ranges::any_of(own.inputs, [&](int input) { return !nodes[input].global; });
}

int Graph::add_pointwise(std::string name, Op op, int input, int channels) {
  const Node& from = nodes[input];
  nodes.push_back(
      {std::move(name), std::move(op), {input}, from.extent, channels, from.global, from.stride});
  return static_cast<int>(nodes.size()) - 1;
}

InputRanges Graph::required_region(const Node& node, size_t input, int axis, Interval out) const {
  const Node& source = nodes[node.inputs[input]];
  const Interval all = {0, source.extent[axis]};
  if (out.empty()) return {};
  if (source.global || (axis != kZ && (source.per_plane || node.per_plane))) return {all};
  if (const auto* resample = node.as<Resample>()) return resample->axes[axis].required_input(out);
  if (const auto* shuffle = node.as<DepthToSpace>()) {
    const Index block = shuffle->block[axis];
    return {Interval{out.begin / block, ceil_div(out.end, block)}};
  }
  if (const auto* op = node.as<Convolution>(); op != nullptr && input < op->input_channels.size()) {
    const SlidingWindow& window = op->window[axis];
    return {intersect(op->transposed ? window.covering(out) : window.covered_by(out), all)};
  }
  if (const auto* op = node.as<ConvBackwardWeights>(); op != nullptr && input == 1)
    return {intersect(op->window[axis].covered_by(out), all)};
  if (const auto* op = pulled_back<Resample>(node))
    return {op->axes[axis].dependent_outputs(out, all.end)};
  if (const auto* op = pulled_back<DepthToSpace>(node))
    return {Interval{out.begin * op->block[axis], out.end * op->block[axis]}};
  return {out};
}

bool Graph::is_shift_invariant(const Node& node, size_t input, int axis, Index by, Index input_by) {
  if (const auto* op = node.as<Convolution>(); op != nullptr && input < op->input_channels.size()) {
    const Index stride = op->window[axis].stride;
    return op->transposed ? by == input_by * stride : by * stride == input_by;
  }
  if (const auto* op = node.as<ConvBackwardWeights>(); op != nullptr && input == 1)
    return by * op->window[axis].stride == input_by;
  if (const auto* op = node.as<DepthToSpace>()) return by == input_by * op->block[axis];
  if (const auto* op = pulled_back<DepthToSpace>(node)) return by * op->block[axis] == input_by;
  if (const auto* op = node.as<Resample>()) return rule_moves_along(op->axes[axis], by, input_by);
  if (const auto* op = pulled_back<Resample>(node))  // NOLINTNEXTLINE(*-suspicious-call-argument)
    return rule_moves_along(op->axes[axis], input_by, by);
  return by == input_by;
}

View Graph::as_input(const Node& node, size_t input, View pixels, const Box& out) const {
  const Node& source = nodes[node.inputs[input]];
  if (!is_one_of<Binary, Normalize, GlobalPool, LossGradient>(*node.op)) return pixels;
  for (const int a : kAxes) {
    if (!source.global && (!source.per_plane || a == kZ)) continue;
    pixels.box[a] = out[a];
    pixels.stride[a] = 0;
  }
  return pixels;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const int output : graph.outputs) ++uses[output];
  for (const int result : graph.results) ++uses[result];
  for (auto i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    for (const int input : graph.nodes[i].inputs) uses[input] += uses[i] > 0 ? 1 : 0;
  }
  return uses;
}

std::vector<int> prune(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<int> numbers(graph.nodes.size(), -1);
  std::vector<Graph::Node> kept;
  for (const bool inputs : {true, false}) {
    graph.input_count = static_cast<int>(kept.size());
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (numbers[i] >= 0 || (inputs ? graph.nodes[i].op.has_value() : uses[i] == 0)) continue;
      numbers[i] = static_cast<int>(kept.size());
      for (int& input : kept.emplace_back(std::move(graph.nodes[i])).inputs) input = numbers[input];
    }
  }
  graph.nodes = std::move(kept);
  for (int& output : graph.outputs) output = numbers[output];
  for (int& result : graph.results) result = numbers[result];
  return numbers;
}

}  // namespace tilewise
