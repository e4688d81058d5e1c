#include "io/read/row_reader.hpp"

#include <utility>

#include "base/error.hpp"
#include "io/read/callback_array.hpp"

namespace tilewise {

ArrayPtr row_array(ArrayInfo info,
                   std::function<std::unique_ptr<RowReader>(Job&, const ArrayInfo&)> open) {
  auto open_region = [open = std::move(open)](Job& job, const Array& array, const Access& access) {
    std::unique_ptr<RowReader> reader = open(job, array.info());
    reader->limit_to(access.region);
    return reader;
  };
  return std::make_shared<CallbackArray>(std::move(info), AccessOrder::rows, std::nullopt,
                                         std::move(open_region));
}

RowReader::RowReader(Job& job, const ArrayInfo& info, WorkKind work_kind)
    : job_(job), info_(info), region_(info.box()) {
  job.cost_estimator().add(WorkEstimate::of(work_kind, info.bytes_in(info.box()), false));
  job.budget().claim(info.extent[kX] * info.pixel_bytes());
}

void RowReader::read(const View& out) {
  const TraceSpan span = job_.span(Stage::decode, "rows");
  if (row_.size() == 0) row_ = job_.budget().allocate(info_.extent[kX] * info_.pixel_bytes());
  for_each_row(out.box, [&](Index z, Index y) {
    if (std::exchange(plane_, z) != z) next_row_ = 0;
    ensure(y >= next_row_, "rows are read from the top down");
    for (next_row_ = std::max(next_row_, restart_for(y)); next_row_ <= y; ++next_row_) {
      job_.check_cancelled();
      decode_row(z, next_row_, row_.data());
    }
    copy_pixels(info_.view(row_.data(), Box::at({z, y, 0}, {1, 1, info_.extent[kX]})), out);
    if (z + 1 == region_[kZ].end && y + 1 == region_[kY].end) verify_rest();
  });
}

}  // namespace tilewise
