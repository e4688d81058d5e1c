#include "train/execution/owned_mask.hpp"

namespace tilewise {

OwnedMask::OwnedMask(const View& plane, Index cell, Index margin)
    : cell_(cell), extent_(plane.box.extent()), rows_(extent_[kY]) {
  const auto around = [&](int axis, Index i) {
    return intersect({i - margin, i + margin + 1}, plane.box[axis]);
  };
  for (Index y = 0; y < extent_[kY]; ++y) {
    std::vector<Interval>& runs = rows_[y];
    for (Index x = 0; x < extent_[kX]; ++x) {
      bool found = false;
      for (Index k = around(kY, y).begin; k < around(kY, y).end; ++k)
        found = found || *plane.at<std::uint8_t>(0, k, x) != 0;
      if (!found) continue;
      if (runs.empty() || runs.back().end < around(kX, x).begin) runs.emplace_back();
      runs.back() = hull(runs.back(), around(kX, x));
    }
  }
}

}  // namespace tilewise
