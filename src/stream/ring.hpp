#pragma once

#include "backend/device.hpp"

namespace tilewise {

/// The latest rows of one tensor in one strip, in memory for a fixed number of rows.
///
/// Every read and write is contiguous. A write that would pass the end starts a new lap at the
/// beginning instead, behind a copy of the `window` - 1 rows before it, so a read that spans the
/// join finds all of its rows in the new lap. Older rows are still read from the lap before.
///
/// If no more than the copied rows are ever kept, the ring needs room only for the rows in use.
/// Otherwise it also needs room for the copy, and for the gap that a lap leaves at its end.
class Ring {
 public:
  Ring() = default;
  /// `box` is all that will be written, and `window` the most rows in one read.
  Ring(Device& device, std::byte* memory, const Box& box, int axis, Index rows, Index window,
       int channels, int batch);

  /// Room for the next rows. Rows before `keep_from` may be lost.
  View append(Interval rows, Index keep_from);
  View read(const Box& box) const;

 private:
  View lap_from(Index first_row) const;

  Device* device_ = nullptr;
  View memory_;
  int axis_ = 0;
  Index window_ = 0;
  Index lap_ = 0;  // The row at the beginning of the memory.
  Index previous_lap_ = 0;
  Index end_ = 0;  // Of the rows written.
};

}  // namespace tilewise
