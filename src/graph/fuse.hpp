#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// For a gradient, an activation is not fused, as its derivative needs its input.
enum class FusionMode { inference, gradient };

/// Fuses into each convolution the concatenation before it, and the batch norm, residual addition
/// and ReLU after it. Drops the nodes that no output needs.
Graph fuse(Graph graph, FusionMode use = FusionMode::inference);

}  // namespace tilewise
