#include "graph/passes.hpp"

namespace tilewise {
namespace {

// Tensor cores take channels in multiples of this.
constexpr int kChannelMultiple = 8;

bool can_write_narrow(const Graph::Node& node) {
  if (const auto* op = node.as<Resample>()) return !op->indices;
  if (node.as<Normalize>() != nullptr) return node.inputs.size() > 1;
  return node.op &&
         is_one_of<Convolution, ReluClip, Activation, ChannelAffine, Binary, Concat>(*node.op);
}

bool can_read_narrow(const Graph::Node& node) {
  return can_write_narrow(node) || is_one_of<GlobalPool, PlanePool>(*node.op);
}

// Squares, quotients and exponentials, as in a norm that an exporter has decomposed, overflow
// float16 in models whose convolutions do not.
bool can_outgrow_inputs(const Graph::Node& node) {
  using enum Activation::Kind;
  if (const auto* op = node.as<Activation>()) return op->kind == exp || op->kind == power;
  const auto* op = node.as<Binary>();
  return op != nullptr && (op->kind == Binary::Kind::multiply || op->kind == Binary::Kind::divide);
}

}  // namespace

Graph with_storage_type(Graph graph, DType narrow) {
  std::vector<bool> needs_wide(graph.nodes.size());
  std::vector<bool> only_convolved(graph.nodes.size(), true);
  for (const int output : graph.outputs) needs_wide[output] = true;
  for (const Graph::Node& node : graph.nodes) {
    for (const int input : node.inputs) {
      if (!can_read_narrow(node)) needs_wide[input] = true;
      if (node.as<Convolution>() == nullptr) only_convolved[input] = false;
    }
  }
  // A tensor's range is suspect from an operator that may outgrow its inputs, up to the next
  // convolution, which rounds its input anyway.
  std::vector<bool> may_overflow(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Graph::Node& node = graph.nodes[i];
    may_overflow[i] = !node.op || can_outgrow_inputs(node);
    for (const int input : node.inputs) {
      if (may_overflow[input] && node.as<Convolution>() == nullptr) may_overflow[i] = true;
    }
    const bool fits = narrow != DType::f16 || !may_overflow[i] || only_convolved[i];
    if (fits && !needs_wide[i] && can_write_narrow(node) && !node.global && !node.per_plane &&
        node.channels % kChannelMultiple == 0)
      node.dtype = narrow;
  }
  return graph;
}

}  // namespace tilewise
