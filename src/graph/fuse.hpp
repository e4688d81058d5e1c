#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// Moves into each convolution the concatenation before it, and the batch norm, residual addition
/// and rectifier after it. Drops the nodes that no output needs.
Graph fuse(Graph graph);

}  // namespace tilewise
