#pragma once

#include <span>

#include "graph/autodiff/gradient.hpp"

namespace tilewise {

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
