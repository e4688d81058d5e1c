#include "graph/passes.hpp"

namespace tilewise {
namespace {

using Node = Graph::Node;

void absorb_concatenations(const Graph& graph, Node& node) {
  for (size_t i = 0; i < node.inputs.size();) {
    const Node& input = graph.nodes[node.inputs[i]];
    if (input.as<Concat>() == nullptr) {
      ++i;
      continue;
    }
    node.inputs.insert(node.inputs.erase(node.inputs.begin() + i), input.inputs.begin(),
                       input.inputs.end());
  }
}

void absorb_concatenations(const Graph& graph, Node& node, Convolution& op) {
  if (op.groups == 1) absorb_concatenations(graph, node);
  op.input_channels.clear();
  for (const int input : node.inputs) op.input_channels.push_back(graph.nodes[input].channels);
}

// Folds an affine node into the scale and the shift of the one before it.
void follow_with(const Node& next, Node& node, std::vector<float>& scale,
                 std::vector<float>& shift) {
  const auto& affine = std::get<ChannelAffine>(*next.op);
  std::vector<ParamProvenance::Stage>& stages = node.param_provenance.stages;
  if (stages.empty() && !next.param_provenance.stages.empty()) stages.push_back({scale, shift});
  if (!stages.empty() && next.param_provenance.stages.empty())
    stages.push_back({affine.scale, affine.shift});
  std::ranges::copy(next.param_provenance.stages, std::back_inserter(stages));
  for (size_t c = 0; c < scale.size(); ++c) {
    scale[c] *= affine.scale[c];
    shift[c] = shift[c] * affine.scale[c] + affine.shift[c];
  }
}

bool is_linear(const Node& node) {
  const auto* affine = node.as<ChannelAffine>();
  return affine != nullptr && affine->negative_scale.empty() && node.inputs.size() == 1;
}

// Each `absorb` fuses `node` into the epilogue of the operator that makes its input number `input`,
// and returns false if it cannot.

bool absorb(const Graph& graph, Node& convolution, Convolution& op, const Node& node,
            size_t input) {
  if (op.activation) return false;
  if (const auto* activation = node.as<Activation>())
    return (op.activation = *activation).has_value();
  if (op.relu_clip != ReluClip{}) return false;
  if (const auto* relu_clip = node.as<ReluClip>()) {
    op.relu_clip = *relu_clip;
    return true;
  }
  if (op.residual) return false;
  if (is_linear(node)) {
    follow_with(node, convolution, op.scale, op.bias);
    return true;
  }
  const auto* binary = node.as<Binary>();
  if (binary == nullptr || binary->kind != Binary::Kind::add) return false;
  const Node& other = graph.nodes[node.inputs[1 - input]];
  op.residual = other.global == convolution.global && other.channels == convolution.channels;
  convolution.inputs.push_back(node.inputs[1 - input]);
  return op.residual;
}

bool absorb(Node& first, std::vector<float>& scale, std::vector<float>& shift, ReluClip& relu_clip,
            const Node& node) {
  if (relu_clip != ReluClip{}) return false;
  if (const auto* next = node.as<ReluClip>()) relu_clip = *next;
  if (is_linear(node)) follow_with(node, first, scale, shift);
  return node.as<ReluClip>() != nullptr || is_linear(node);
}

std::optional<Node> merge(const Graph& graph, const Node& node, size_t input, FusionMode use) {
  Node first = graph.nodes[node.inputs[input]];
  if (!first.op) return std::nullopt;
  bool merged = false;
  if (auto* op = std::get_if<Convolution>(&*first.op))
    merged = absorb(graph, first, *op, node, input);
  if (auto* op = std::get_if<Normalize>(&*first.op))
    merged = absorb(first, op->gain, op->bias, op->relu_clip, node);
  if (auto* op = std::get_if<ChannelAffine>(&*first.op)) {
    merged = op->negative_scale.empty() && (use == FusionMode::inference || is_linear(node)) &&
             absorb(first, op->scale, op->shift, op->relu_clip, node);
  }
  return merged ? std::optional(std::move(first)) : std::nullopt;
}

// Exporters spell SiLU and hard swish as x times a function of x.
void find_silu_and_hard_swish(Graph& graph) {
  using Kind = Activation::Kind;
  for (Node& node : graph.nodes) {
    const auto* binary = node.as<Binary>();
    for (size_t i = 0; i < 2 && binary != nullptr && binary->kind == Binary::Kind::multiply; ++i) {
      const Node& gate = graph.nodes[node.inputs[i]];
      const auto* op = gate.as<Activation>();
      if (op == nullptr || gate.inputs[0] != node.inputs[1 - i]) continue;
      const bool hard = op->kind == Kind::hard_sigmoid && op->alpha == 1.0F / 6 && op->beta == 0.5F;
      if (!hard && op->kind != Kind::sigmoid) continue;
      node.inputs = gate.inputs;
      node.op = Activation{hard ? Kind::hard_swish : Kind::swish};
      break;
    }
  }
}

// An average pool commutes with a linear 1 x 1 convolution, which then has fewer pixels to compute.
void pool_before_convolving(Graph& graph) {
  const auto averages = [](const AxisMap& axis) {
    const auto* pool = std::get_if<PoolMap>(&axis.rule);
    return pool != nullptr && pool->window.pad_begin == 0 &&
           pool->window.covered_by({0, axis.output_size}).end <= axis.input_size;
  };
  const std::vector<int> uses = count_uses(graph);
  for (Node& second : graph.nodes) {
    const auto* pool = second.as<Resample>();
    if (pool == nullptr || pool->maximum || uses[second.inputs[0]] != 1 ||
        !std::all_of(pool->axes.begin() + graph.sweep_axis(), pool->axes.end(), averages))
      continue;
    Node& first = graph.nodes[second.inputs[0]];
    const auto* op = first.as<Convolution>();
    if (op == nullptr || !op->is_pointwise() || op->residual || op->activation || op->input_grid ||
        op->relu_clip != ReluClip{} || first.inputs.size() != 1 ||
        volume(second.extent) >= volume(first.extent) || first.global)
      continue;
    std::swap(first.op, second.op);
    std::swap(first.name, second.name);
    first.extent = second.extent;
    first.stride = second.stride;
    first.channels = graph.nodes[first.inputs[0]].channels;
  }
}

}  // namespace

Graph fuse(Graph graph, FusionMode use) {
  find_silu_and_hard_swish(graph);
  if (use == FusionMode::inference) pool_before_convolving(graph);
  const std::vector<int> uses = count_uses(graph);
  for (Node& node : graph.nodes) {
    if (node.as<Convolution>() != nullptr) {
      absorb_concatenations(graph, node, std::get<Convolution>(*node.op));
      continue;
    }
    if (use == FusionMode::inference && is_linear(node)) absorb_concatenations(graph, node);
    if (use == FusionMode::gradient && node.as<Activation>() != nullptr) continue;
    // The merged node takes the later place, where all of its inputs are ready.
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (uses[node.inputs[i]] != 1) continue;
      if (std::optional<Node> merged = merge(graph, node, i, use)) {
        node = std::move(*merged);
        break;
      }
    }
  }
  prune(graph);
  return graph;
}

}  // namespace tilewise
