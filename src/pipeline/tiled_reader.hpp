#pragma once

#include "array/array.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// The base of readers whose source is cut into tiles that decode independently. It serves any box
/// from the job's tile cache.
class TiledReader : public Reader {
 public:
  /// The array must have a `tile`.
  TiledReader(Job& job, const Array& array, const Access& access, WorkKind work_kind);

  void read(const View& out) final;

 protected:
  /// Fills `pixels` with the tile at a grid position. They are the whole tile, which may reach past
  /// the array, and have contiguous rows. Called from many threads.
  virtual void decode(const Point& position, const View& pixels) = 0;

 private:
  Job& job_;
  const ArrayInfo& info_;
  Extent tile_;
  Index tile_bytes_;
  Index id_;
  bool once_;
  TileCache& cache_;
};

}  // namespace tilewise
