#pragma once

#include "graph/ops/rules.hpp"

namespace tilewise {

/// A statistic of each channel over all of the boxes that it is given.
struct GlobalPool {
  enum class Kind {
    mean,
    sum,
    maximum,
    /// Twice the channels: the mean of each one's group, then 1 / sqrt(its variance + epsilon).
    moments,
    /// Twice the channels: the sums of the first input, then those of its products with the second.
    /// An optional third input holds moments, which normalise the second.
    sum_of_products,
  };
  Kind kind = Kind::mean;
  int group = 1;  ///< The neighbouring channels that share their moments.
  double epsilon = 0;
  bool across_batch = false;  ///< All samples enter one statistic, and each gets a copy.

  static constexpr OpTraits kTraits = {"GlobalPool", OpKind::reduction, OpTraits::broadcasts};
  TensorShape shape(std::span<const TensorShape> inputs) const;
  void backward(BackwardBuilder& graph, int dy) const;
};

/// The statistic of a GlobalPool, for each plane separately. Its `Graph::Node` is `per_plane`, so
/// each kernel call gets whole planes.
struct PlanePool {
  GlobalPool statistic;

  static constexpr OpTraits kTraits = {"PlanePool", OpKind::pointwise, OpTraits::is_derived};
};

/// The flat index, within `extent`, of each channel's first largest value among all of the boxes
/// that it is given. The output has each channel's index divided by `kBase`, and then each
/// remainder, as floats hold those exactly.
struct GlobalArgMax {
  static constexpr Index kBase = Index{1} << 24;

  constexpr Index flat_index(const Point& at) const {
    return (at[kZ] * extent[kY] + at[kY]) * extent[kX] + at[kX];
  }

  Extent extent{1, 1, 1};

  static constexpr OpTraits kTraits = {"GlobalArgMax", OpKind::reduction, OpTraits::is_derived};
};

}  // namespace tilewise
