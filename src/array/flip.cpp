#include "array/flip.hpp"

namespace tilewise {

void reverse_along(const View& view, int axis) {
  const Interval all = view.box[axis];
  const Box first_half = view.box.with(axis, {all.begin, all.begin + all.size() / 2});
  const Index pixel = view.pixel_bytes();
  for_each_row(first_half, [&](Index z, Index y) {
    for (Index x = first_half[kX].begin; x < first_half[kX].end; ++x) {
      Point mirrored = {z, y, x};
      mirrored[axis] = all.begin + all.end - 1 - mirrored[axis];
      std::swap_ranges(view.at(z, y, x), view.at(z, y, x) + pixel,
                       view.at(mirrored[kZ], mirrored[kY], mirrored[kX]));
    }
  });
}

View mirrored_along(View view, int axis) {
  view.data += (view.box[axis].size() - 1) * view.stride[axis];
  view.stride[axis] *= -1;
  return view;
}

}  // namespace tilewise
