#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.hpp"

// A model reshapes and transposes its tensors freely, but a node's pixels are always channels-last.
// So a Tensor is a node, and a map from each of the model's dimensions to sub-axes of that node
// (see `Dim`). Only an operator that computes with the tensor may have to move pixels.

namespace tilewise {

Index size_of(const Dim& dim);
/// Whether some sub-axis that is longer than 1 is spatial, or runs along the channels.
bool has_space(const Dim& dim);
bool has_channels(const Dim& dim);
/// Returns the spatial axis that a dimension is exactly, if any.
std::optional<int> spatial_axis(const Dim& dim);
/// Returns the node's channel at each position of a dimension. Spatial sub-axes are skipped.
std::vector<int> channels_of(const Dim& dim);

/// A value of the model that depends on the pixels.
struct Tensor {
  /// Views a node as NCHW or NCDHW, or with the channels last.
  static Tensor of(const Graph& graph, int node, bool channels_last = false);

  int rank() const { return static_cast<int>(dims.size()); }
  std::vector<Index> shape() const;
  /// Returns the sub-axes of these axes, in this order.
  Dim flattened(std::span<const Index> axes) const;
  /// All axes but these.
  std::vector<Index> other_axes(std::span<const Index> axes) const;

  /// Returns the same layout for a node of other sizes. Its channels, if they are not as many, are
  /// all along `channel_axis`. Returns nothing if a sub-axis does not divide its size.
  std::optional<Tensor> over(const Graph& graph, int other,
                             std::optional<Index> channel_axis = {}) const;
  /// Declares that the node's channels are these axes, flattened in this order. It moves no pixels.
  void number_channels(std::span<const Index> axes);

  /// Returns, for each of the node's channels, its index in an array that is broadcast against the
  /// tensor. Returns nothing if that array varies in space, or does not fit.
  std::optional<std::vector<Index>> broadcast_indices(std::span<const Index> other,
                                                      int channels) const;

  int node = 0;
  std::vector<Dim> dims;
};

/// Why a reshape failed.
struct ReshapeError {
  std::optional<int> axis;  ///< The spatial axis that it could not divide, if that was why.
};
std::variant<Tensor, ReshapeError> reshape(const Tensor& tensor, std::span<const Index> shape);

}  // namespace tilewise
