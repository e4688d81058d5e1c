#include "runtime/ring_buffer.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/grid.hpp"

namespace tilewise {

Extent transfer_tile(const View& pixels) {
  constexpr Index kTaskBytes = 512 * kKiB;
  Extent tile = pixels.box.extent();
  if (pixels.space != MemorySpace::host) return tile;
  const Index tasks =
      ceil_div(pixels.box.volume() * pixels.pixel_bytes() * pixels.batch, kTaskBytes);
  const int axis = tile[kZ] > 1 || tile[kY] > tile[kX] ? kY : kX;
  tile[axis] = ceil_div(tile[axis], tasks);
  return tile;
}

RingBuffer::RingBuffer(Device& device, std::byte* memory, const Box& box, int axis, Index rows,
                       Index window, const Graph::Node& tensor, int batch)
    : device_(&device),
      memory_(tensor.view(memory, box.with(axis, {0, rows}), batch)),
      axis_(axis),
      window_(window),
      lap_(box[axis].begin),
      previous_lap_(lap_),
      end_(lap_) {
  memory_.space = device.memory_space();
}

View RingBuffer::lap_from(Index first_row) const {
  Point origin = memory_.box.origin();
  origin[axis_] = first_row;
  return memory_.moved_to(origin);
}

View RingBuffer::append(Interval rows, Index keep_from, TaskGraph& tasks) {
  if (rows.end > lap_ + memory_.box[axis_].size()) {
    previous_lap_ = std::exchange(lap_, std::max(keep_from, rows.begin - (window_ - 1)));
    const Index distance = lap_ - previous_lap_;
    ensure(distance > 0 && rows.end <= lap_ + memory_.box[axis_].size(), "a step fits its ring");
    // A piece no longer than the distance moved does not overlap itself.
    for (Index row = lap_; row < rows.begin; row += distance) {
      const Box piece = memory_.box.with(axis_, {row, std::min(row + distance, rows.begin)});
      const Grid parts(piece, transfer_tile(lap_from(previous_lap_).crop(piece)), piece.origin());
      for (Index i = 0; i < parts.size(); ++i) {
        const View from = lap_from(previous_lap_).crop(parts[i]);
        const View to = lap_from(lap_).crop(parts[i]);
        tasks.add(std::array{access(from, {0, from.batch}, false), access(to, {0, to.batch}, true)},
                  [=, device = device_](int) { device->copy(from, to); });
      }
    }
  }
  end_ = rows.end;
  return lap_from(lap_).crop(memory_.box.with(axis_, rows));
}

TaskGraph::Access RingBuffer::access(const View& pixels, Interval samples, bool writes) const {
  if (pixels.box.empty()) return {};
  const Index slot = (pixels.data - memory_.data) / memory_.stride[axis_];
  return {memory_.data, pixels.box.with(axis_, {slot, slot + pixels.box[axis_].size()}), samples,
          writes};
}

View RingBuffer::read(const Box& box) const {
  const bool older = box[axis_].begin < lap_;
  const View view = lap_from(older ? previous_lap_ : lap_).crop(box);
  const bool overwritten = older && box[axis_].begin - previous_lap_ < end_ - lap_;
  ensure(box.empty() || (view.box == box && box[axis_].end <= end_ && !overwritten),
         "a ring holds the rows that are read");
  return view;
}

}  // namespace tilewise
