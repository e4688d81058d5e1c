#pragma once

#include <vector>

#include "distributed/process_group.hpp"

namespace tilewise {

/// One rank's cell in a grid of ranks that lies over an image. Ranks are numbered row by row.
struct Shard {
  /// A tensor is not cut into slabs thinner than this, which would be all halo.
  static constexpr Index kMinThickness = 4;

  /// Returns this rank's shard, in the grid that has the least border on an image of this extent.
  static Shard for_rank(const ProcessGroup& group, const Extent& extent);

  int count() const { return static_cast<int>(volume(grid)); }
  /// Returns this shard's part of an image, cut at multiples of `alignment`. It may be empty.
  Box part_of(const Extent& extent, const Extent& alignment = {1, 1, 1}) const;
  /// Returns its part of a network's tensor. A small tensor lies on fewer ranks, or on the first
  /// alone.
  Box slab_of(const Extent& extent) const;
  /// The rank whose part holds a pixel.
  int rank_at(const Point& pixel, const Extent& extent) const;
  /// Returns a shard that has the most neighbours.
  Shard interior_shard() const;

  Extent grid{1, 1, 1};
  int rank = 0;
};

/// Returns all grids of this many ranks, from the one with the least border on such an image.
std::vector<Extent> grids_over(const Extent& extent, int ranks);

}  // namespace tilewise
