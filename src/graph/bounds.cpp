#include "graph/bounds.hpp"

namespace tilewise {

void infer_bounds(const Graph& graph, int axis, std::span<Interval> spans) {
  for (auto i = std::ssize(spans) - 1; i >= 0; --i) {
    const Graph::Node& node = graph.nodes[i];
    for (size_t k = 0; k < node.inputs.size() && !node.global && !node.per_plane; ++k) {
      for (const Interval part : graph.required_region(node, k, axis, spans[i]))
        spans[node.inputs[k]] = hull(spans[node.inputs[k]], part);
    }
  }
}

}  // namespace tilewise
