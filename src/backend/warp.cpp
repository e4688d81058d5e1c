#include "backend/warp.hpp"

#include <cmath>

namespace tilewise {
namespace {

// Rounding must not tip a position that is exactly between two pixels to the lower one.
constexpr double kTieBreak = 0x1p-24;
// Covers the error of the kernels' fixed-point positions.
constexpr double kMargin = 0x1p-10;

double radius_of(Interpolation interpolation) {
  return interpolation == Interpolation::lanczos ? 3
         : interpolation == Interpolation::cubic ? 2
                                                 : 1;
}

}  // namespace

Affine Affine::after(const Affine& first) const {
  Affine both;
  for (const int a : kAxes) {
    for (int column = 0; column <= kShift; ++column) {
      double sum = column == kShift ? rows[a][kShift] : 0;
      for (const int k : kAxes) sum += rows[a][k] * first.rows[k][column];
      both.rows[a][column] = sum;
    }
  }
  return both;
}

Warp::Taps Warp::taps(int axis) const {
  const bool on_pixels =
      widening[axis] == 1 &&
      std::ranges::all_of(to_source.rows[axis], [](double v) { return v == std::floor(v); });
  if (on_pixels || interpolation == Interpolation::nearest) return {1, 0.5 + kTieBreak};
  const double radius = radius_of(interpolation) * widening[axis];
  return {static_cast<Index>(std::ceil(2 * radius)), 1 - radius};
}

Box Warp::source_box(const Box& out) const {
  Box box;
  for (const int a : kAxes) {
    const auto& row = to_source.rows[a];
    double low = row[Affine::kShift];
    double high = low;
    for (const int k : kAxes) {
      const double first = row[k] * static_cast<double>(out[k].begin);
      const double last = row[k] * static_cast<double>(out[k].end - 1);
      low += std::min(first, last);
      high += std::max(first, last);
    }
    const Taps used = taps(a);
    box[a] = {static_cast<Index>(std::floor(low + used.lead - kMargin)),
              static_cast<Index>(std::floor(high + used.lead + kMargin)) + used.count};
  }
  return box;
}

}  // namespace tilewise
