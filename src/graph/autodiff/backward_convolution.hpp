#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// Returns the convolution that maps the gradient of a convolution's output to that of `count` of
/// its input channels.
Convolution backward_data_of(const Graph::Node& node, int samples, int first, int count);

}  // namespace tilewise
