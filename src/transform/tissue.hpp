#pragma once

#include "core/dice.hpp"
#include "core/survey.hpp"
#include "transform/picture.hpp"

namespace tilewise {

/// Tissue is at least this much darker than the glass, as a share of it, in some channel.
inline constexpr double kUsualTissueThreshold = 0.05;

/// Which cells of a coarse grid over a slide hold tissue.
struct Tissue {
  using Rows = std::vector<std::vector<Interval>>;  ///< The runs of cells in each row.

  Rows found;
  Rows with_margin;  ///< Each cell that is found, or touches one that is.
  Index count = 0;   ///< Of the cells that are found.

  /// One of those, each as likely as any other. There must be one.
  Point random_cell(Dice dice) const;
};

/// The side of a cell in pixels.
Index tissue_cell(const ArrayInfo& info);

/// Looks at the picture's coarsest level that will do. It must be a brightfield image.
Survey<Tissue> survey_tissue(const Picture& picture, double threshold);

/// Labels with a pixel for each cell: 1 for tissue, and 0 for glass.
ArrayPtr tissue_mask(const Picture& picture, double threshold);

/// The picture with its glass replaced by `fill`, or by white, and never read.
Picture without_glass(const Picture& picture, double threshold, const std::vector<double>& fill);

}  // namespace tilewise
