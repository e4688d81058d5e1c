#include "graph/autodiff/gradient.hpp"

#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

Gradient differentiate(Graph graph, int seed, const GradientOptions& options) {
  return BackwardBuilder(std::move(graph), options).run(seed);
}

Graph saliency_of(Graph graph, int channel, const Extent& extent) {
  end_pass_at_one_pixel(graph);
  const int output = graph.outputs.front();
  const Graph::Node scores = graph.nodes[output];
  auto pick = ChannelAffine::times(scores.channels, 1);
  pick.shift[channel] = 1;
  const auto then = [&](Op op, int input) {
    return add_backward(graph, std::move(op), {input}, output, scores.channels);
  };
  int seed = then(pick, then(Activation{Activation::Kind::greater, kInfinity}, output));
  if (extent != scores.extent) {
    seed = then(Resample::identity(extent), seed);
  }
  add_argmax_nodes(graph);
  graph.results.clear();
  return differentiate(std::move(graph), seed, {.wrt_input = true}).graph;
}

std::vector<int> end_pass_at_one_pixel(Graph& graph) {
  std::vector<int> pools;
  if (volume(graph.nodes[graph.outputs.front()].extent) > 1) return pools;
  std::vector<Graph::Node> nodes;
  std::vector<int> numbers;
  for (Graph::Node& given : graph.nodes) {
    for (int& input : given.inputs) input = numbers[input];
    const auto is_global = [&](int input) { return nodes[input].global; };
    const bool shrinks = volume(given.extent) == 1 && !given.global;
    if (shrinks && given.op) given.global = std::ranges::all_of(given.inputs, is_global);
    nodes.push_back(given);
    if (shrinks && !given.global && given.op) {
      pools.push_back(static_cast<int>(nodes.size()));
      nodes.push_back({given.name,
                       GlobalPool{},
                       {pools.back() - 1},
                       given.extent,
                       given.channels,
                       true,
                       given.stride});
    }
    numbers.push_back(static_cast<int>(nodes.size()) - 1);
  }
  graph.nodes = std::move(nodes);
  for (int& output : graph.outputs) output = numbers[output];
  return pools;
}

void add_argmax_nodes(Graph& graph) {
  for (size_t i = 0, count = graph.nodes.size(); i < count; ++i) {
    const auto* pool = graph.nodes[i].as<GlobalPool>();
    if (pool == nullptr || pool->kind != GlobalPool::Kind::maximum || graph.nodes[i].detached)
      continue;
    Graph::Node peak = graph.nodes[i];
    peak.op = GlobalArgMax{graph.nodes[peak.inputs.front()].extent};
    peak.channels *= 2;
    graph.results.push_back(static_cast<int>(graph.nodes.size()));
    graph.nodes.push_back(std::move(peak));
  }
}

int add_input_over(Graph& graph, int node, int channels) {
  const int input = add_backward(graph, Concat{}, {}, node, channels);
  graph.nodes[input].op.reset();
  return input;
}

int add_backward(Graph& graph, Op op, std::vector<int> inputs, int over, int channels) {
  const bool reduces = is_reduction(op);
  const Graph::Node& under = graph.nodes[over];
  Graph::Node node = {.name = under.name,
                      .op = std::move(op),
                      .inputs = std::move(inputs),
                      .extent = reduces ? Extent{1, 1, 1} : under.extent,
                      .channels = channels,
                      .global = reduces || under.global,
                      .stride = under.stride,
                      .backward_offset = graph.offset(over)};
  graph.nodes.push_back(std::move(node));
  return static_cast<int>(graph.nodes.size()) - 1;
}

}  // namespace tilewise
