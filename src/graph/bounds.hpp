#pragma once

#include <span>

#include "graph/graph.hpp"

namespace tilewise {

/// Bounds inference along one axis: extends each node's span to all that its consumers need,
/// statistics aside. `spans` are those of the graph's first nodes.
void infer_bounds(const Graph& graph, int axis, std::span<Interval> spans);

}  // namespace tilewise
