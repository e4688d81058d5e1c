#pragma once

#include "graph/graph.hpp"

// A backward pass is more nodes of the graph, so the same planner cuts it into strips and passes,
// and chooses which activations to keep, to spill or to compute again.

namespace tilewise {

/// The nodes that hold the gradients by one layer's numbers.
struct LayerGradient {
  Lineage lineage;
  std::optional<Convolution> convolution;
  /// For a convolution: the gradient by each joined input's weights, as if its scale were 1.
  std::vector<int> filters;
  /// The gradient by the shift, and then, but for a convolution, by the scale or the slopes. -1 if
  /// that is 0.
  int sums = -1;
};

struct Gradient {
  /// Its results are the layers' nodes, and those that it was given. Each input that it adds is the
  /// share that a pixel has in a mean over the mask.
  Graph graph;
  std::vector<int> numbers;  ///< The new number of each node that it was given, or -1.
  std::vector<LayerGradient> layers;
};

struct GradientOptions {
  bool by_input = false;  ///< The gradient by the first input is the output. Else there is none.
  bool masked = false;    ///< A mask will leave pixels out of the pools and the output.
  int batch = 1;
  int samples = batch;  ///< Of those, on this rank.
};

/// Follows `seed`, the gradient by the graph's first output, back to the traced parameters. The
/// graph must be fused for that use, and have its peaks.
Gradient differentiate(Graph graph, int seed, const GradientOptions& options);

/// The graph whose output is the gradient, by the first input, of one channel of this one's. That
/// channel is summed over the pixels within `extent`.
Graph saliency_of(Graph graph, int channel, const Extent& extent);

}  // namespace tilewise
