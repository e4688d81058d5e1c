#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.hpp"

// A model reshapes and transposes its tensors freely, but a node's pixels always lie the same way.
// So a tensor is a node, and a record of where each of the model's axes runs in it. Only what then
// computes with the tensor may have to move pixels.

namespace tilewise {

Index size_of(const Side& side);
/// Whether some factor that is longer than 1 is spatial, or runs along the channels.
bool has_space(const Side& side);
bool has_channels(const Side& side);
/// The spatial axis that it is all of, and no more.
std::optional<int> spatial_axis(const Side& side);
/// The node's channel at each of its positions. Spatial factors are passed over.
std::vector<int> channels_of(const Side& side);

/// A value of the model that depends on the pixels.
struct Tensor {
  /// Batch, channels and space, or with the channels last.
  static Tensor of(const Graph& graph, int node, bool channels_last = false);

  int dimensions() const { return static_cast<int>(sides.size()); }
  std::vector<Index> shape() const;
  /// The factors of these axes, in this order.
  Side joined(std::span<const Index> axes) const;
  /// All axes but these.
  std::vector<Index> others(std::span<const Index> axes) const;

  /// The same layout for a node that has other sizes. Its channels, if they are not as many, are
  /// all along `channel_axis`. Nothing if a factor does not divide its size.
  std::optional<Tensor> over(const Graph& graph, int other,
                             std::optional<Index> channel_axis = {}) const;
  /// Makes the channels count up through these axes in this order, as after gathering them so.
  void number_channels(std::span<const Index> axes);

  /// For each of the node's channels, its place in an array that is broadcast against the tensor.
  /// Nothing if that array varies in space, or does not fit.
  std::optional<std::vector<Index>> places_in(std::span<const Index> other, int channels) const;

  int node = 0;
  std::vector<Side> sides;
};

/// Why a reshape failed.
struct Misfit {
  std::optional<int> axis;  ///< The spatial axis that it could not divide, if that was why.
};
std::variant<Tensor, Misfit> reshape(const Tensor& tensor, std::span<const Index> shape);

}  // namespace tilewise
