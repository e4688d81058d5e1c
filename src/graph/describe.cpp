#include "graph/describe.hpp"

#include "base/error.hpp"
#include "graph/bounds.hpp"

namespace tilewise {

std::string describe_operation(const Graph& graph, int node) {
  const Graph::Node& own = graph.nodes[node];
  if (!own.op) return text("input {}", own.channels);
  const std::string words = std::visit([](const auto& op) { return description_of(op); }, *own.op);
  std::vector<int> channels;
  channels.reserve(own.inputs.size());
  for (const int input : own.inputs) channels.push_back(graph.nodes[input].channels);
  if (const auto* op = own.as<Convolution>()) channels = op->input_channels;
  return text("{}, {} to {}", words, join(channels, "+"), own.channels);
}

Extent receptive_field(const Graph& graph, int node) {
  const auto is_statistic = [&](int i) {
    return graph.nodes[i].global || graph.nodes[i].per_plane;
  };
  while (is_statistic(node)) node = graph.nodes[node].inputs.front();
  Extent field{1, 1, 1};
  for (const int a : kAxes) {
    std::vector<Interval> spans(node + 1);
    const Index middle = graph.nodes[node].extent[a] / 2;
    spans[node] = {middle, middle + 1};
    infer_bounds(graph, a, spans);
    for (int i = 0; i < graph.input_count && i <= node; ++i)
      field[a] = std::max(field[a], spans[i].size());
  }
  return field;
}

}  // namespace tilewise
