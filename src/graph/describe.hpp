#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// What a node does, such as "conv 3x3 residual, 64 to 128", with all that bears on its speed.
std::string describe_operation(const Graph& graph, int node);

/// Returns how much of the input one pixel of a node depends on, ignoring whole-image statistics
/// such as global pools. For such a statistic, it is that of one pixel of its input. It is measured
/// in the middle of the image, and cannot exceed the image.
Extent receptive_field(const Graph& graph, int node);

/// Names what makes a network's values depend on its input's size, so that one which was trained on
/// patches must see patches. It is empty if nothing does. Squeeze-and-excitation does not count, as
/// it showed no loss on whole images.
std::string_view size_dependence_of(const Graph& graph);

}  // namespace tilewise
