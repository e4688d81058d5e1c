#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// The convolution that takes the gradient by a convolution's output to that by `count` of its
/// input channels.
Convolution backward_of(const Graph::Node& node, int samples, int first, int count);

}  // namespace tilewise
