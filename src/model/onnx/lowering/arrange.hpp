#pragma once

#include "model/onnx/lowering/lowering.hpp"

// Adds the nodes that bring a tensor's pixels into the layout that an operator needs.

namespace tilewise {

/// Returns the same values, after moving pixels for any pending space-to-depth or depth-to-space,
/// so that no spatial axis is split or merged with channels.
Tensor materialized(Lowering& on, Tensor tensor);

/// Returns the same values, with the node's channels in the order of these axes, which must cover
/// all channels.
Tensor with_channel_order(Lowering& on, Tensor tensor, std::span<const Index> axes);

/// Adds a node that gathers these channels of another.
int gathered(Lowering& on, int node, std::vector<int> channels);

/// Adds a node of every `step`-th position in `span` along an axis.
int sliced(Lowering& on, int node, int axis, Interval span, Index step);

/// Adds a node that merges each `block` pixels along an axis into one, concatenating their
/// channels.
int space_to_depth(Lowering& on, int node, int axis, Index block);

/// Returns the node of a tensor in NCHW or NCDHW order. Refuses any other layout.
int image_of(Lowering& on, const Tensor& tensor);

/// Lays out a tensor as a model output: its spatial axes are in order, and its other axes,
/// flattened, are the node's channels in order.
Tensor result_of(Lowering& on, const Tensor& tensor);

}  // namespace tilewise
