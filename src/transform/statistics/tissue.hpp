#pragma once

#include "base/random.hpp"
#include "transform/lazy_image.hpp"
#include "transform/lazy_statistic.hpp"

namespace tilewise {

/// Tissue is at least this much darker than the glass, as a share of it, in some channel.
inline constexpr double kDefaultTissueThreshold = 0.05;

/// Which cells of a coarse grid over a slide hold tissue.
struct Tissue {
  using Rows = std::vector<std::vector<Interval>>;  ///< The runs of cells in each row.

  Rows found;
  Rows with_margin;  ///< Each cell that is found, or touches one that is.
  Index count = 0;   ///< The number of cells that are found.

  /// Returns a uniformly random cell of those found. There must be one.
  Point random_cell(RandomKey key) const;
};

/// The side of a cell in pixels.
Index tissue_cell(const ArrayInfo& info);

/// Detects tissue on the image's coarsest level that will do. It must be a brightfield image.
LazyStatistic<Tissue> tissue_statistic(const LazyImage& image, double threshold);

/// Labels with a pixel for each cell: 1 for tissue, and 0 for glass.
ArrayPtr tissue_mask(const LazyImage& image, double threshold);

/// The image with its glass replaced by `fill`, or by white, and never read.
LazyImage without_glass(const LazyImage& image, double threshold, const std::vector<double>& fill);

}  // namespace tilewise
