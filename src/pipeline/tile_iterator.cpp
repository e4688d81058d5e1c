#include "pipeline/tile_iterator.hpp"

#include "array/sink.hpp"
#include "pipeline/spill.hpp"

namespace tilewise {

TileIterator::TileIterator(Job& job, const Array& array, const Extent& tile)
    : job_(job),
      info_(array.info()),
      tile_(intersect(Box::of(tile), info_.box()).extent()),
      reads_strips_(array.order() == AccessOrder::strips),
      reader_(reads_strips_ ? array.open(job, {info_.box(), tile_, tile_[info_.first_axis()]})
                            : open_any_order(array, job, info_.box())),
      tiles_(reads_strips_ ? Box{} : info_.box(), tile_) {}

void TileIterator::start() {
  reader_->start();
  if (reads_strips_) strips_ = reader_->strips();
  std::ranges::reverse(strips_);
}

std::optional<Box> TileIterator::next() {
  if (done_ == tiles_.size() && !next_band()) return std::nullopt;
  return tiles_.clipped_cell(tiles_.hilbert_order(done_++));
}

bool TileIterator::next_band() {
  if (strips_.empty()) return false;
  const int axis = info_.first_axis();
  Interval& left = strips_.back()[axis];
  const Box box =
      strips_.back().with(axis, intersect(left, {left.begin, left.begin + tile_[axis]}));
  left.begin = box[axis].end;
  if (left.empty()) strips_.pop_back();

  const Index bytes = box.volume() * info_.pixel_bytes();
  if (bytes > buffer_.size()) {
    buffer_ = {};
    buffer_ = job_.budget().allocate(bytes);
  }
  band_ = info_.view(buffer_.data(), box);
  reader_->read(band_);
  tiles_ = Grid(box, tile_);
  done_ = 0;
  return true;
}

void TileIterator::read(const View& out) {
  if (reads_strips_) return copy_pixels(band_, out);
  const Grid pieces(out.box, default_tile(info_), out.box.origin());
  job_.parallel_for(pieces.size(), [&](Index i, int) {
    reader_->read(out.crop(pieces.clipped_cell(pieces.hilbert_order(i))));
  });
}

}  // namespace tilewise
