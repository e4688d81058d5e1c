#include "graph/graph.hpp"

namespace tilewise {
namespace {

Interval convolution_reach(const Convolution& op, int axis, Interval out) {
  const Window& window = op.window[axis];
  if (!op.transposed) return window.covered_by(out);
  return {ceil_div(out.begin + window.pad_begin - window.span() + 1, window.stride),
          floor_div(out.end - 1 + window.pad_begin, window.stride) + 1};
}

}  // namespace

int Graph::add_pointwise(std::string name, Op op, int input, int channels) {
  const Node& from = nodes[input];
  nodes.push_back(
      {std::move(name), std::move(op), {input}, from.extent, channels, from.global, from.stride});
  return static_cast<int>(nodes.size()) - 1;
}

Reach Graph::reach(const Node& node, size_t input, int axis, Interval out) const {
  const Node& source = nodes[node.inputs[input]];
  const Interval all = {0, source.extent[axis]};
  if (out.empty()) return {};
  if (source.global) return {all};
  if (const auto* resample = node.as<Resample>()) return resample->axes[axis].reach(out);
  if (const auto* op = node.as<Convolution>(); op != nullptr && input < op->input_channels.size()) {
    return {intersect(convolution_reach(*op, axis, out), all)};
  }
  return {out};
}

}  // namespace tilewise
