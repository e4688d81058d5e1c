#pragma once

#include "array/view.hpp"

namespace tilewise::cpu {

/// The pixels of `box` are numbered row by row, then by plane, then by sample of the batch. Calls
/// `visit(number, sample, first pixel, count)` for the parts of rows that a range of numbers
/// covers.
template <class Visit>
void for_each_row_span(const Box& box, Interval numbers, Visit visit) {
  const auto [depth, height, width] = box.extent();
  for (Index i = numbers.begin; i < numbers.end;) {
    const Index line = i / width;
    const Index count = std::min(width - i % width, numbers.end - i);
    visit(i, static_cast<int>(line / height / depth),
          Point{box[kZ].begin + line / height % depth, box[kY].begin + line % height,
                box[kX].begin + i % width},
          count);
    i += count;
  }
}

/// Calls `visit(sample, z, y)` for each row of each of a view's samples.
template <class Visit>
void for_each_sample_row(const View& view, Visit visit) {
  for (int n = 0; n < view.batch; ++n)
    for_each_row(view.box, [&](Index z, Index y) { visit(n, z, y); });
}

}  // namespace tilewise::cpu
