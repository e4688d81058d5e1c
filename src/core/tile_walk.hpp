#pragma once

#include "core/array.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"

namespace tilewise {

/// Hands out an array's tiles when they are asked for, in the order that costs least. Constructing
/// it claims the memory of the whole chain behind the array.
class TileWalk {
 public:
  TileWalk(Job& job, const Array& array, const Extent& tile);

  /// Once the budget is settled.
  void start();
  /// Moves on to the next tile. Nothing after the last.
  std::optional<Box> next();
  /// Fills a view of the tile that `next` gave.
  void read(const View& out);

 private:
  bool next_band();

  Job& job_;
  const ArrayInfo& info_;
  Extent tile_;
  bool swept_;  // The array gives bands of strips, and the tiles are cut from those.
  std::unique_ptr<Reader> reader_;
  std::vector<Box> strips_;  // What is left of them, last first.
  Buffer buffer_;
  View band_;
  Grid tiles_;
  Index done_ = 0;
};

}  // namespace tilewise
