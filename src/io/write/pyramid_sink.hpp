#pragma once

#include "array/sink.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// Each level halves the width and the height of the one before, rounding up, until one tile holds
/// a plane of it.
struct PyramidShape {
  /// The tile's width and height must be even. A `count` other than 0 fixes the number of levels.
  PyramidShape(const Extent& extent, const Extent& tile_extent, Index count = 0);

  struct LevelShape {
    Extent extent;
    Extent counts;  ///< The number of tiles along each axis.
    Index first_tile;
  };

  /// Returns the tile's index among those of all levels, which is below `tile_count`.
  Index tile_index(int level, const Point& position) const;

  Extent tile;
  std::vector<LevelShape> levels;
  Index tile_count = 0;
};

/// The part of writing a pyramid that depends on the format.
class TileStore {
 public:
  virtual ~TileStore() = default;

  virtual const PyramidShape& shape() const = 0;
  virtual WorkKind work_kind() const = 0;
  virtual void start() = 0;
  // These two are as `Sink::Layout::can_restore` and `Sink::restore`.
  virtual bool can_restore() const { return false; }
  virtual bool restore(const Point& /*position*/, const View& /*tile*/) { return false; }
  /// Takes a whole tile, padded beyond the image by repeating the edge. `constant` says that its
  /// pixels are all equal. Called from many threads, in any order.
  virtual void put(int level, const Point& position, const View& tile, bool constant) = 0;
  virtual void finish() = 0;
};

/// Takes the tiles of level 0, and makes the other levels from them.
std::unique_ptr<Sink> make_pyramid_sink(Job& job, const ArrayInfo& info,
                                        std::unique_ptr<TileStore> store);

}  // namespace tilewise
