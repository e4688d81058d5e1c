#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// What a node does, such as "conv 3x3 residual, 64 to 128", with all that bears on its speed.
std::string describe_operation(const Graph& graph, int node);

/// How much of the input one pixel of a node draws on, statistics aside. For a statistic, that is
/// a pixel that enters it. It is measured in the middle of the image, and cannot exceed that.
Extent receptive_field(const Graph& graph, int node);

}  // namespace tilewise
