#include "graph/fuse.hpp"

namespace tilewise {
namespace {

using Node = Graph::Node;

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const int output : graph.outputs) ++uses[output];
  for (auto i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    for (const int input : graph.nodes[i].inputs) uses[input] += uses[i] > 0 ? 1 : 0;
  }
  return uses;
}

void absorb_concatenations(const Graph& graph, Node& node) {
  auto& op = std::get<Convolution>(*node.op);
  for (size_t i = 0; i < node.inputs.size();) {
    const Node& input = graph.nodes[node.inputs[i]];
    if (input.as<Concat>() == nullptr) {
      ++i;
      continue;
    }
    node.inputs.insert(node.inputs.erase(node.inputs.begin() + i), input.inputs.begin(),
                       input.inputs.end());
  }
  op.input_channels.clear();
  for (const int input : node.inputs) op.input_channels.push_back(graph.nodes[input].channels);
}

// `convolution` with `node`, which reads it as input number `input`, as its last step, if it can
// be.
std::optional<Node> merge(const Graph& graph, Node convolution, const Node& node, size_t input) {
  auto& op = std::get<Convolution>(*convolution.op);
  if (op.rectifier != Rectifier{}) return std::nullopt;
  if (const auto* rectifier = node.as<Rectifier>()) {
    op.rectifier = *rectifier;
    return convolution;
  }
  if (op.residual) return std::nullopt;
  if (const auto* affine = node.as<ChannelAffine>();
      affine != nullptr && affine->negative_scale.empty()) {
    for (int c = 0; c < op.out_channels; ++c) {
      op.scale[c] *= affine->scale[c];
      op.bias[c] = op.bias[c] * affine->scale[c] + affine->shift[c];
    }
    return convolution;
  }
  if (const auto* binary = node.as<Binary>();
      binary != nullptr && binary->kind == Binary::Kind::add) {
    const Node& other = graph.nodes[node.inputs[1 - input]];
    if (other.global != convolution.global || other.channels != convolution.channels)
      return std::nullopt;
    op.residual = true;
    convolution.inputs.push_back(node.inputs[1 - input]);
    return convolution;
  }
  return std::nullopt;
}

void drop_unused(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<int> renumbered(graph.nodes.size());
  std::vector<Node> kept;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    if (i >= graph.input_count && uses[i] == 0) continue;
    renumbered[i] = static_cast<int>(kept.size());
    kept.push_back(std::move(graph.nodes[i]));
    for (int& input : kept.back().inputs) input = renumbered[input];
  }
  graph.nodes = std::move(kept);
  for (int& output : graph.outputs) output = renumbered[output];
}

}  // namespace

Graph fuse(Graph graph) {
  const std::vector<int> uses = count_uses(graph);
  for (Node& node : graph.nodes) {
    if (node.as<Convolution>() != nullptr) {
      absorb_concatenations(graph, node);
      continue;
    }
    // The merged node takes the later place, where all of its inputs are ready.
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Node& input = graph.nodes[node.inputs[i]];
      if (input.as<Convolution>() == nullptr || uses[node.inputs[i]] != 1) continue;
      if (std::optional<Node> merged = merge(graph, input, node, i)) {
        node = std::move(*merged);
        break;
      }
    }
  }
  drop_unused(graph);
  return graph;
}

}  // namespace tilewise
