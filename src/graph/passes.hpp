#pragma once

#include "graph/graph.hpp"

// Passes that rewrite a graph. Each has a file of its own.

namespace tilewise {

/// For a gradient, an activation is not fused, as its derivative needs its input.
enum class FusionMode { inference, gradient };

/// Fuses into each convolution the concatenation before it, and the batch norm, residual addition
/// and ReLU after it. For inference, a batch norm of its own takes its concatenation and ReLU too.
/// Drops the nodes that no output needs.
Graph fuse(Graph graph, FusionMode use = FusionMode::inference);

/// Stores the tensors between an inference graph's convolutions as `narrow`, which is f16 or bf16,
/// or f32 for no change. Inputs, outputs, whole-image statistics, and tensors that an operator such
/// as Softmax reads or writes stay f32. A kernel converts as it loads and stores, so no cast is
/// added.
Graph with_storage_type(Graph graph, DType narrow);

/// Flips are numbered from 0 to 2^`Graph::rank` - 1, with a bit for each axis.
inline bool is_flipped(int flip, int axis) { return (flip >> (kX - axis) & 1) != 0; }

/// Test-time augmentation: the mean, over every choice of axes to flip, of the graph's output for
/// the flipped inputs, flipped back. No pixel is moved: each choice is a copy of the graph with
/// mirrored layers.
///
/// The new graph's inputs have the extent `given`, which each copy pads, and its output `wanted`.
Graph averaged_over_flips(const Graph& graph, const Extent& given, const Extent& wanted);

/// Rewrites a 2-D graph for a batch of images that are the planes of a volume. The volume is
/// streamed plane by plane, so the planes that a layer computes at a time are its micro-batch, and
/// its ring buffer holds only a few images.
Graph batch_as_depth(Graph graph, Index planes);

}  // namespace tilewise
