#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// For a gradient, an activation stays apart, as its derivative needs its input.
enum class Use { inference, gradient };

/// Moves into each convolution the concatenation before it, and the batch norm, residual addition
/// and rectifier after it. Drops the nodes that no output needs.
Graph fuse(Graph graph, Use use = Use::inference);

}  // namespace tilewise
