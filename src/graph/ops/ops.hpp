#pragma once

#include "graph/ops/convolution.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/vjp.hpp"

namespace tilewise {

/// A variant that accepts only operators with all of their rules.
template <CompleteOp... Operators>
using OpVariant = std::variant<Operators...>;

/// The operators that every device runs, on channels-last float32 tensors.
using Op =
    OpVariant<Convolution, Resample, DepthToSpace, GlobalPool, PlanePool, ChannelPool, Normalize,
              Concat, Binary, ChannelAffine, ReluClip, Activation, Softmax, ArgMax, Dropout,
              GlobalArgMax, Vjp, ConvBackwardWeights, LossReduce, LossGradient>;

template <class... Operators>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Operators>(op) || ...);
}

inline OpTraits traits_of(const Op& op) {
  return std::visit([]<class T>(const T&) { return T::kTraits; }, op);
}

inline bool is_reduction(const Op& op) { return traits_of(op).kind == OpKind::reduction; }

}  // namespace tilewise
