#pragma once

#include "core/job.hpp"
#include "core/sink.hpp"

namespace tilewise {

/// Each level halves the width and the height of the one before, rounding up, until one tile holds
/// a plane of it.
struct PyramidShape {
  /// The tile's width and height must be even. A `count` other than 0 fixes that of the levels.
  PyramidShape(const Extent& extent, const Extent& tile_extent, Index count = 0);

  struct Tier {
    Extent extent;
    Extent counts;  ///< Of tiles.
    Index first_tile;
  };

  /// A number below `tile_count`.
  Index number_of(int level, const Point& position) const;

  Extent tile;
  std::vector<Tier> levels;
  Index tile_count = 0;
};

/// A format's side of writing a pyramid.
class TileStore {
 public:
  virtual ~TileStore() = default;

  virtual const PyramidShape& shape() const = 0;
  virtual Rate rate() const = 0;
  virtual void start() = 0;
  // As a Sink's.
  virtual bool recalls() const { return false; }
  virtual bool recall(const Point& /*position*/, const View& /*tile*/) { return false; }
  /// Takes a whole tile, whose overhang repeats its edge. `plain` if its pixels are all alike.
  /// Called from many threads, in any order.
  virtual void put(int level, const Point& position, const View& tile, bool plain) = 0;
  virtual void finish() = 0;
};

/// Takes the tiles of level 0, and makes the other levels from them.
std::unique_ptr<Sink> make_pyramid_sink(Job& job, const ArrayInfo& info,
                                        std::unique_ptr<TileStore> store);

}  // namespace tilewise
