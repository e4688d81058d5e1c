#pragma once

#include "array/array.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// Yields an array's tiles on demand, in the order that costs least. Constructing it claims the
/// memory of all stages upstream of the array.
class TileIterator {
 public:
  TileIterator(Job& job, const Array& array, const Extent& tile);

  /// Call it after `Budget::resolve`, before the first `next`.
  void start();
  /// Advances to the next tile. Returns nothing after the last.
  std::optional<Box> next();
  /// Fills a view of the tile that `next` gave.
  void read(const View& out);

 private:
  bool next_band();

  Job& job_;
  const ArrayInfo& info_;
  Extent tile_;
  bool reads_strips_;  // Whether the array has AccessOrder::strips, so tiles are cut from bands.
  std::unique_ptr<Reader> reader_;
  std::vector<Box> strips_;  // The remaining strips, last first.
  Buffer buffer_;
  View band_;
  Grid tiles_;
  Index done_ = 0;
};

}  // namespace tilewise
