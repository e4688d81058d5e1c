#pragma once

#include <span>

#include "graph/graph.hpp"

namespace tilewise {

/// Adds to what each node must make along an axis all that its readers need, statistics aside.
/// `spans` are those of the graph's first nodes.
void add_inputs(const Graph& graph, int axis, std::span<Interval> spans);

}  // namespace tilewise
