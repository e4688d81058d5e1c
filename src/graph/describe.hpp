#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// What a node does, such as "conv 3x3 residual, 64 to 128", with all that bears on its speed.
std::string describe_operation(const Graph& graph, int node);

/// Returns how much of the input one pixel of a node depends on, statistics aside. For a statistic,
/// it is that of a pixel that enters it. It is measured in the middle of the image, and cannot
/// exceed the image.
Extent receptive_field(const Graph& graph, int node);

}  // namespace tilewise
