#pragma once

#include "backend/gradient_ops.hpp"

namespace tilewise {

/// What every device runs, on float32 tensors with the channels last.
using Op = std::variant<Convolution, Resample, Shuffle, GlobalPool, PlanePool, ChannelPool,
                        Standardize, Concat, Binary, ChannelAffine, Rectifier, Activation, Softmax,
                        ArgMax, Dropout, Peak, Pullback, FilterGradient, Tally, LossGradient>;

template <class... Operations>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Operations>(op) || ...);
}

/// Whether it makes one pixel of all the boxes of its first input.
inline bool is_reduction(const Op& op) {
  return is_one_of<GlobalPool, Peak, FilterGradient, Tally>(op);
}

}  // namespace tilewise
