#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// Rewrites a 2-D graph for a batch of images that are the planes of a volume. Streaming that
/// volume goes through the batch, so a layer's step is its micro-batch, and its ring buffer holds
/// only a few images.
Graph batch_as_depth(Graph graph, Index planes);

}  // namespace tilewise
