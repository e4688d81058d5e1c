#include "runtime/ring_buffer.hpp"

#include <utility>

#include "base/error.hpp"

namespace tilewise {

RingBuffer::RingBuffer(Device& device, std::byte* memory, const Box& box, int axis, Index rows,
                       Index window, int channels, int batch)
    : device_(&device),
      memory_(View::dense(memory, DType::f32, channels, box.with(axis, {0, rows}), batch)),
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

View RingBuffer::append(Interval rows, Index keep_from) {
  if (rows.end > lap_ + memory_.box[axis_].size()) {
    previous_lap_ = std::exchange(lap_, std::max(keep_from, rows.begin - (window_ - 1)));
    const Index distance = lap_ - previous_lap_;
    ensure(distance > 0 && rows.end <= lap_ + memory_.box[axis_].size(), "a step fits its ring");
    // A piece no longer than the distance moved does not overlap itself.
    for (Index row = lap_; row < rows.begin; row += distance) {
      const Box piece = memory_.box.with(axis_, {row, std::min(row + distance, rows.begin)});
      device_->copy(lap_from(previous_lap_).crop(piece), lap_from(lap_));
    }
  }
  end_ = rows.end;
  return lap_from(lap_).crop(memory_.box.with(axis_, rows));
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
