#pragma once

#include "graph/ops/gradient_ops.hpp"

namespace tilewise {

/// The operators that every device runs, on channels-last float32 tensors.
using Op =
    std::variant<Convolution, Resample, DepthToSpace, GlobalPool, PlanePool, ChannelPool, Normalize,
                 Concat, Binary, ChannelAffine, ReluClip, Activation, Softmax, ArgMax, Dropout,
                 GlobalArgMax, Vjp, ConvBackwardWeights, LossReduce, LossGradient>;

template <class... Operations>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Operations>(op) || ...);
}

/// Whether an operator reduces all the boxes of its first input to one pixel.
inline bool is_reduction(const Op& op) {
  return is_one_of<GlobalPool, GlobalArgMax, ConvBackwardWeights, LossReduce>(op);
}

}  // namespace tilewise
