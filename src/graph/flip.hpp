#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// Flips are numbered from 0 to 2^rank - 1, with a bit for each axis.
inline bool is_flipped(int flip, int axis) { return (flip >> (kX - axis) & 1) != 0; }

/// Test-time augmentation: the mean, over every choice of axes to flip, of the graph's output for
/// the flipped inputs, flipped back. No pixel is moved: each choice is a copy of the graph with
/// mirrored layers.
///
/// The new graph's inputs have the extent `given`, which each copy pads, and its output `wanted`.
Graph averaged_over_flips(const Graph& graph, const Extent& given, const Extent& wanted);

}  // namespace tilewise
