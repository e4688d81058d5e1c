#pragma once

#include "graph/graph.hpp"

// Edits that prepare a graph for differentiation, and that add backward nodes to it.

namespace tilewise {

/// In a graph whose output is one pixel, marks each tensor that has shrunk to one pixel as global.
/// Such a pixel depends on the whole image, so streaming past it would have to hold all of that.
/// Returns the pools that it adds.
std::vector<int> end_pass_at_one_pixel(Graph& graph);
/// Adds, as results, the nodes that find where global maxima lie. A gradient needs them.
void add_argmax_nodes(Graph& graph);
/// Adds an input with the extent and position of a node, and returns it.
int add_input_over(Graph& graph, int node, int channels);
/// Adds a backward node with the extent and position of the node `over`, or a global one if it is a
/// reduction.
int add_backward(Graph& graph, Op op, std::vector<int> inputs, int over, int channels);

}  // namespace tilewise
