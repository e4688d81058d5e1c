#include "graph/flip.hpp"

namespace tilewise {
namespace {

using Node = Graph::Node;

// Reverses one axis of each block of `extent` cells, of `cell` values each.
template <class T>
void reverse_along(std::vector<T>& values, const Extent& extent, int axis, Index cell) {
  Index step = cell;
  for (int a = axis + 1; a <= kX; ++a) step *= extent[a];
  const Index length = extent[axis];
  for (auto line = values.begin(); line != values.end(); line += length * step) {
    for (Index i = 0; i < length / 2; ++i)
      std::swap_ranges(line + i * step, line + (i + 1) * step, line + (length - 1 - i) * step);
  }
}

void mirror(Node& node, Index input_size, int axis) {
  if (auto* op = std::get_if<Convolution>(&*node.op)) {
    SlidingWindow& window = op->window[axis];
    const Index steps = op->transposed ? input_size : node.extent[axis];
    const Index covered = op->transposed ? node.extent[axis] : input_size;
    window.pad_end = window.pad_begin;
    window.pad_begin = (steps - 1) * window.stride + window.span() - window.pad_end - covered;
    if (window.kernel == 1) return;
    op->weights =
        Weights::computed(op->weights.size(), [from = op->weights, kernel = op->kernel(), axis] {
          std::vector<float> weights = *from;
          reverse_along(weights, kernel, axis, 1);
          return weights;
        });
  } else if (auto* resample = std::get_if<Resample>(&*node.op)) {
    resample->axes[axis].mirrored_size = node.extent[axis];
  } else if (auto* shuffle = std::get_if<DepthToSpace>(&*node.op)) {
    reverse_along(shuffle->channels, shuffle->block, axis, node.channels);
  }
}

// Adds a node that pads or crops another at the high ends, if its size differs.
int resized(Graph& graph, int input, const Extent& extent) {
  if (graph.nodes[input].extent == extent) return input;
  Resample op;
  for (const int a : kAxes) op.axes[a] = {PadMap{}, graph.nodes[input].extent[a]};
  const int node = graph.add_pointwise("fit", op, input, graph.nodes[input].channels);
  graph.nodes[node].extent = extent;
  return node;
}

// Adds a copy of `graph` behind the inputs of `to`, and returns its output.
int append(Graph& to, const Graph& graph, const Extent& wanted) {
  std::vector<int> numbers;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    if (i < graph.input_count) {
      numbers.push_back(resized(to, i, graph.nodes[i].extent));
      continue;
    }
    numbers.push_back(static_cast<int>(to.nodes.size()));
    for (int& input : to.nodes.emplace_back(graph.nodes[i]).inputs) input = numbers[input];
  }
  return resized(to, numbers[graph.outputs.front()], wanted);
}

}  // namespace

Graph averaged_over_flips(const Graph& graph, const Extent& given, const Extent& wanted) {
  Graph result{.rank = graph.rank, .input_count = graph.input_count};
  result.nodes.assign(graph.nodes.begin(), graph.nodes.begin() + graph.input_count);
  for (Node& input : result.nodes) input.extent = given;
  const int channels = graph.nodes[graph.outputs.front()].channels;
  const int flips = 1 << graph.rank;
  int sum = append(result, graph, wanted);
  for (int flip = 1; flip < flips; ++flip) {
    const size_t first = result.nodes.size();
    const int output = append(result, graph, wanted);
    for (Node& node : std::span(result.nodes).subspan(first)) {
      for (const int a : kAxes) {
        if (is_flipped(flip, a)) mirror(node, result.nodes[node.inputs.front()].extent[a], a);
      }
    }
    sum = result.add_pointwise("sum of flips", Binary{}, sum, channels);
    result.nodes[sum].inputs.push_back(output);
  }
  const ChannelAffine mean = {std::vector(channels, 1.0F / static_cast<float>(flips)),
                              std::vector(channels, 0.0F)};
  result.outputs = {result.add_pointwise("mean of flips", mean, sum, channels)};
  return result;
}

}  // namespace tilewise
