#pragma once

#include <atomic>
#include <mutex>

#include "array/array.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// The base of readers whose source is cut into tiles that decode independently. It serves any box
/// from the job's tile cache. If reads come in an order that the cache cannot serve, so that tiles
/// are decoded again and again, it spills them to a scratch file.
class TiledReader : public Reader {
 public:
  struct Source {
    const ArrayInfo& info;
    Extent tile;
    Index id = new_array_id();  ///< Readers with the same id share their cached tiles.
    bool is_ordered = false;    ///< Its AccessOrder is not `any`.
    bool is_file = false;       ///< Otherwise its tiles are computed, and no report counts them.
  };

  TiledReader(Job& job, const Source& source, const Access& access, WorkKind work_kind);
  /// Reads the tiles of a file. The array must have a `tile`.
  TiledReader(Job& job, const Array& array, const Access& access, WorkKind work_kind)
      : TiledReader(job,
                    {array.info(), array.tile().value(), array.id(),
                     array.order() != AccessOrder::any, true},
                    access, work_kind) {}

  void read(const View& out) final;

 protected:
  /// Fills `pixels` with the tile at a grid position. They are the whole tile, which may reach past
  /// the array, and have contiguous rows. Called from many threads.
  virtual void decode(const Point& position, const View& pixels) = 0;

 private:
  void copy_tile(const Point& position, const View& out);
  void make_tile(const Point& position, const View& pixels);
  Index number_of(const Point& position) const;
  void spill(const Point& position, const View& pixels);
  void read_spilled(const Point& position, const View& out) const;

  Job& job_;
  const ArrayInfo& info_;
  Extent tile_;
  Index tile_bytes_;
  Index id_;
  bool once_;
  bool is_file_;
  Grid tiles_;  // Those of the region.
  TileCache& cache_;

  std::atomic<Index> decoded_tiles_ = 0;
  std::atomic<Index> delivered_pixels_ = 0;
  std::once_flag tried_to_spill_;
  std::atomic<bool> spills_ = false;  // Once it is set, the two members below are.
  std::optional<File> spill_file_;
  std::vector<std::atomic<bool>> is_spilled_;  // By tile.
};

}  // namespace tilewise
