#pragma once

#include <vector>

#include "distributed/process_group.hpp"

namespace tilewise {

/// One rank's block in the spatial decomposition of an image over a grid of ranks. Ranks are
/// numbered in row-major order.
struct Shard {
  /// No block of a tensor is thinner than this many pixels, or its halo (the border that it needs
  /// from its neighbours) would outweigh it.
  static constexpr Index kMinThickness = 4;

  /// Returns this rank's shard, in the grid with the least boundary area between blocks.
  static Shard for_rank(const ProcessGroup& group, const Extent& extent);

  int count() const { return static_cast<int>(volume(grid)); }
  /// Returns this shard's part of an image, cut at multiples of `alignment`. It may be empty.
  Box part_of(const Extent& extent, const Extent& alignment = {1, 1, 1}) const;
  /// Returns this shard's block of an activation tensor. A small tensor is split among fewer ranks,
  /// or lies on rank 0 alone.
  Box block_of(const Extent& extent) const;
  /// Returns the rank whose part holds a pixel.
  int rank_at(const Point& pixel, const Extent& extent) const;
  /// Returns a shard that has the most neighbours.
  Shard interior_shard() const;

  Extent grid{1, 1, 1};
  int rank = 0;
};

/// Returns all grids of this many ranks, by increasing boundary area between the image's blocks.
std::vector<Extent> grids_over(const Extent& extent, int ranks);

}  // namespace tilewise
