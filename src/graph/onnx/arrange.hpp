#pragma once

#include "graph/onnx/lowering.hpp"

// Adds the nodes that bring a tensor's pixels into the order that an operation needs.

namespace tilewise {

/// The same values, with every spatial axis whole and without channels within it.
Tensor settled(Lowering& on, Tensor tensor);

/// The same values, with the node's channels in the order of these axes. They must hold them all.
Tensor ordered(Lowering& on, Tensor tensor, std::span<const Index> axes);

/// A node of these channels of another.
int gathered(Lowering& on, int node, std::vector<int> channels);

/// Every `step`-th of a node's positions in `span` along an axis.
int sliced(Lowering& on, int node, int axis, Interval span, Index step);

/// Makes one pixel of each `block` along an axis, with all their channels.
int phases_as_channels(Lowering& on, int node, int axis, Index block);

/// The node of a tensor that is batch, channels and space. Refuses any other.
int image_of(Lowering& on, const Tensor& tensor);

/// Any tensor whose spatial axes are in order, with its other axes counting up the node's channels.
Tensor result_of(Lowering& on, const Tensor& tensor);

}  // namespace tilewise
