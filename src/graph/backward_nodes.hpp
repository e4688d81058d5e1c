#pragma once

#include "graph/graph.hpp"

// The edits that prepare a graph for its gradient, and that add to one.

namespace tilewise {

/// In a graph whose output is one pixel, makes each tensor global that has shrunk to that. All of
/// the image lies behind such a pixel, so a sweep past it would have to hold all of it. Returns the
/// pools that it adds.
std::vector<int> end_pass_at_one_pixel(Graph& graph);
/// Adds, as results, the nodes that find where global maxima lie. A gradient needs them.
void add_peaks(Graph& graph);
/// Adds an input that lies over a node, and returns it.
int add_input_over(Graph& graph, int node, int channels);
/// Adds a node of a backward pass that lies over a node, or is global if it is a reduction.
int add_backward(Graph& graph, Op op, std::vector<int> inputs, int over, int channels);

}  // namespace tilewise
