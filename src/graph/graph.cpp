#include "graph/graph.hpp"

namespace tilewise {
namespace {

Interval convolution_reach(const Convolution& op, int axis, Interval out) {
  const Window& window = op.window[axis];
  if (!op.transposed) return window.covered_by(out);
  return {ceil_div(out.begin + window.pad_begin - window.span() + 1, window.stride),
          floor_div(out.end - 1 + window.pad_begin, window.stride) + 1};
}

// What a window cuts from the start, beyond what would keep the size. Half a pixel is not counted:
// an even window cannot be padded evenly, and training makes up for that.
double lead_of(const Window& window) {
  const Index whole = (window.span() - window.stride - 2 * window.pad_begin) / 2;
  return static_cast<double>(whole);
}

}  // namespace

double Graph::lead(int node, int axis) const {
  const Node& own = nodes[node];
  const auto input = std::ranges::find_if(own.inputs, [&](int i) { return !nodes[i].global; });
  if (input == own.inputs.end()) return 0;
  double more = 0;
  if (const auto* op = own.as<Convolution>()) {
    more = lead_of(op->window[axis]) *
           (op->transposed ? -own.stride[axis] : nodes[*input].stride[axis]);
  } else if (const auto* resample = own.as<Resample>()) {
    const auto& rule = resample->axes[axis].rule;
    if (const auto* pool = std::get_if<PoolMap>(&rule)) more = lead_of(pool->window);
    if (const auto* pad = std::get_if<PadMap>(&rule)) more = static_cast<double>(-pad->before);
    more *= nodes[*input].stride[axis];
  }
  return lead(*input, axis) + more;
}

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
  if (source.global || (axis != kZ && (source.per_plane || node.per_plane))) return {all};
  if (const auto* resample = node.as<Resample>()) return resample->axes[axis].reach(out);
  if (const auto* shuffle = node.as<Shuffle>()) {
    const Index block = shuffle->block[axis];
    return {Interval{out.begin / block, ceil_div(out.end, block)}};
  }
  if (const auto* op = node.as<Convolution>(); op != nullptr && input < op->input_channels.size()) {
    return {intersect(convolution_reach(*op, axis, out), all)};
  }
  return {out};
}

View Graph::as_input(const Node& node, size_t input, View pixels, const Box& out) const {
  const Node& source = nodes[node.inputs[input]];
  if (node.as<Binary>() == nullptr && node.as<Standardize>() == nullptr) return pixels;
  for (const int a : kAxes) {
    if (!source.global && (!source.per_plane || a == kZ)) continue;
    pixels.box[a] = out[a];
    pixels.stride[a] = 0;
  }
  return pixels;
}

}  // namespace tilewise
