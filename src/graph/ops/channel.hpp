#pragma once

#include "graph/ops/rules.hpp"

namespace tilewise {

/// The mean or the largest of each group of neighbouring channels.
struct ChannelPool {
  bool maximum = false;
  int group = 1;  ///< The number of channels in each group.

  static constexpr OpTraits kTraits = {"ChannelPool", OpKind::pointwise};
  TensorShape shape(std::span<const TensorShape> inputs) const;
  void backward(BackwardBuilder& graph, int dy) const;
};

/// The softmax is taken across the channels.
struct Softmax {
  bool logarithm = false;

  static constexpr OpTraits kTraits = {"Softmax", OpKind::pointwise, OpTraits::keeps_shape};
  void backward(BackwardBuilder& graph, int dy) const;
};

/// The index of the largest channel. Of equal values, the first wins.
struct ArgMax {
  static constexpr OpTraits kTraits = {"ArgMax", OpKind::pointwise};
  static TensorShape shape(std::span<const TensorShape> inputs);
  /// An index is piecewise constant, so no gradient passes.
  static void backward(BackwardBuilder& /*graph*/, int /*dy*/) {}
};

}  // namespace tilewise
