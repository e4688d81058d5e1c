#pragma once

#include "backend/device.hpp"
#include "graph/graph.hpp"
#include "threads/task_graph.hpp"

namespace tilewise {

/// Returns the part of a view that one task should copy. The view must not be empty.
Extent transfer_tile(const View& pixels);

/// The latest rows of one tensor in one strip (a vertical band of the image, see `Pass`), in memory
/// for a fixed number of rows.
///
/// Every read and write is contiguous. A write that would pass the end wraps to the beginning
/// instead, behind a copy of the `window` - 1 rows before it, so a read that spans the join finds
/// all of its rows after the wrap. The rows written between two wraps are a lap. Older rows are
/// still read from the previous lap.
///
/// With 6 rows of memory and a window of 3, appending row 6 changes [0 1 2 3 4 5] to [4 5 6 3 4 5].
/// Rows 4 to 6 are then read from the front, and rows 3 to 5 from the back.
///
/// If no more than the copied rows are ever live, the ring needs room only for the rows in use.
/// Otherwise it also needs room for the copy, and for the gap that a lap leaves at its end.
class RingBuffer {
 public:
  RingBuffer() = default;
  /// `box` is all that will be written, and `window` the most rows in one read.
  RingBuffer(Device& device, std::byte* memory, const Box& box, int axis, Index rows, Index window,
             const Graph::Node& tensor, int batch);

  /// Makes room for the next rows, with tasks that copy any to the front. Rows before `keep_from`
  /// may be lost.
  View append(Interval rows, Index keep_from, TaskGraph& tasks);
  View read(const Box& box) const;
  /// Returns the memory that a view from `read` covers.
  TaskGraph::Access access(const View& pixels, Interval samples, bool writes) const;

 private:
  View lap_from(Index first_row) const;

  Device* device_ = nullptr;
  View memory_;
  int axis_ = 0;
  Index window_ = 0;
  Index lap_ = 0;  // The row at the beginning of the memory.
  Index previous_lap_ = 0;
  Index end_ = 0;  // The end of the rows written.
};

}  // namespace tilewise
