#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// A 2-D graph for a batch of images, which are the planes of a volume. Sweeping that volume goes
/// through the batch, so a layer's step is its micro-batch, and its ring holds only a few images.
Graph stacked(Graph graph, Index planes);

}  // namespace tilewise
