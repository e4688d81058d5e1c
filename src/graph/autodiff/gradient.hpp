#pragma once

#include <span>

#include "graph/graph.hpp"

// Backpropagation is more nodes of the graph. So the same planner divides it into traversals of the
// image (passes) and vertical slabs (strips), as plan/schedule.hpp describes, and chooses which
// activations to keep, to spill or to compute again.

namespace tilewise {

/// The nodes that hold the gradients of one layer's parameters.
struct LayerGradient {
  ParamProvenance param_provenance;
  std::optional<Convolution> convolution;
  /// For a convolution: the weight gradient of each concatenated input, as if its scale were 1.
  std::vector<int> weight_nodes;
  /// The gradient of the shift, and then, except for a convolution, of the scale or the slopes. It
  /// is -1 if that gradient is 0.
  int sums = -1;
};

struct Gradient {
  /// The backward graph. Its `results` are the original ones and the nodes of `layers`. Each added
  /// input holds a pixel's weight in a mean over the mask.
  Graph graph;
  std::vector<int> node_map;  ///< The new index of each forward node, or -1.
  std::vector<LayerGradient> layers;
};

struct GradientOptions {
  /// The output is the gradient of the first input. Otherwise there is no output.
  bool wrt_input = false;
  bool masked = false;  ///< A `Mask` will leave pixels out of the pools and the output.
  int batch = 1;
  int samples = batch;  ///< The samples of the batch that are on this rank.
};

/// Backpropagates `seed`, the gradient of the graph's first output, to the parameters that have a
/// ParamProvenance. The graph must be fused with `FusionMode::gradient`, and have passed
/// `add_argmax_nodes`.
Gradient differentiate(Graph graph, int seed, const GradientOptions& options);

/// Returns the graph that computes the gradient of one output channel with respect to the first
/// input. That channel is summed over the pixels within `extent`.
Graph saliency_of(Graph graph, int channel, const Extent& extent);

// Edits that prepare a graph for differentiation, and that add backward nodes to it.

/// In a graph whose output is one pixel, marks each tensor that has shrunk to one pixel as global.
/// Such a pixel depends on the whole image, so streaming past it would have to hold all of that.
/// Returns the pools that it adds.
std::vector<int> end_pass_at_one_pixel(Graph& graph);
/// Adds, as results, the nodes that find where global maxima lie. A gradient needs them.
void add_argmax_nodes(Graph& graph);
/// Adds an input with the extent, stride and offset of a node, and returns it.
int add_input_over(Graph& graph, int node, int channels);
/// Adds a backward node with the extent, stride and offset of the node `over`, or a global one if
/// it is a reduction.
int add_backward(Graph& graph, Op op, std::vector<int> inputs, int over, int channels);

/// Gives a global node's values, for each of its samples in turn, or none if they do not count.
/// They last until the next call.
using ReadResult = std::function<std::span<const float>(int node)>;
/// Gives the gradient of the parameter of this name, to be added to.
using GradientOf = std::function<std::span<float>(const std::string& parameter)>;

/// Adds one layer's results, from a run of a backward graph, to the gradients of the model's
/// parameters.
void accumulate_param_grads(const Graph& graph, const LayerGradient& layer, const ReadResult& read,
                            const GradientOf& gradient_of);

}  // namespace tilewise
