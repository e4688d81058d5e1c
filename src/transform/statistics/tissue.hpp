#pragma once

#include "base/random.hpp"
#include "transform/lazy_image.hpp"
#include "transform/lazy_statistic.hpp"

namespace tilewise {

/// Tissue is darker than the glass (the slide's blank background) by at least this fraction, in
/// some channel.
inline constexpr double kDefaultTissueThreshold = 0.05;

/// Which cells of a coarse grid over a slide hold tissue.
struct Tissue {
  using Rows = std::vector<std::vector<Interval>>;  ///< The runs of cells in each row.

  Rows found;
  Rows with_margin;  ///< The cells of `found` and their neighbours.
  Index count = 0;   ///< The number of cells in `found`.

  /// Returns a uniformly random cell of `found`. There must be one.
  Point random_cell(RandomKey key) const;
};

/// Returns the width and height of a cell, in pixels.
Index tissue_cell(const ArrayInfo& info);

/// Detects tissue on the image's coarsest suitable level. It must be a brightfield image.
LazyStatistic<Tissue> tissue_statistic(const LazyImage& image, double threshold);

/// Returns a mask with one pixel for each cell: 1 for tissue, and 0 for glass.
ArrayPtr tissue_mask(const LazyImage& image, double threshold);

/// Replaces the glass with `fill`, or with white. Those pixels are never read from the source.
LazyImage without_glass(const LazyImage& image, double threshold, const std::vector<double>& fill);

}  // namespace tilewise
