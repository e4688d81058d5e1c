#pragma once

#include <span>

#include "graph/graph.hpp"
#include "graph/model.hpp"

namespace tilewise {

/// Throws Unsupported, naming the node, if the model has an operator that tilewise cannot run.
void check_operators(const ModelFile& model);

/// Fails unless one of the model's inputs takes an image of this kind. Returns whether it has the
/// channels last.
bool check_input(const ModelFile& model, size_t input, int rank, int channels);

/// The model's graph for inputs of this size, with a count of channels for each. If the model
/// cannot take the size, the graph's inputs have the smallest larger size that it can. It has the
/// outputs that are named, or else all.
Graph lower(const ModelFile& model, int rank, const Extent& extent, std::span<const int> channels,
            std::span<const std::string> outputs = {});

}  // namespace tilewise
