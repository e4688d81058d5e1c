#pragma once

#include <vector>

#include "core/group.hpp"

namespace tilewise {

/// One rank's place in a grid of ranks that lies over an image. Ranks go through it row by row.
struct Shard {
  /// A tensor is not cut into slabs thinner than this, which would be all halo.
  static constexpr Index kThinnest = 4;

  /// This rank's, in the grid that leaves the group the least border on such an image.
  static Shard in(const Group& group, const Extent& extent);

  int count() const { return static_cast<int>(volume(grid)); }
  /// Its part of an image, which is cut between blocks of `grain`. It may be empty.
  Box part_of(const Extent& extent, const Extent& grain = {1, 1, 1}) const;
  /// Its part of a network's tensor. One that is small lies on fewer ranks, or on the first alone.
  Box slab_of(const Extent& extent) const;
  /// The rank whose part holds a pixel.
  int rank_at(const Point& pixel, const Extent& extent) const;
  /// One with as many neighbours as any.
  Shard middle() const;

  Extent grid{1, 1, 1};
  int rank = 0;
};

/// All grids of this many ranks, from the one that leaves the least border on such an image.
std::vector<Extent> grids_over(const Extent& extent, int ranks);

}  // namespace tilewise
