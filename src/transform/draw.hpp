#pragma once

#include "transform/steps.hpp"

namespace tilewise {

/// The steps that a pipeline chose for one sample. They move an image, its masks and its points
/// alike.
struct Draw {
  std::vector<Step> steps;

  /// Statistics and stains are fitted to `whole`: the image, or the slide that it is a patch of.
  Picture image(Picture image, Picture whole) const;
  /// Takes only the steps that move. They never blend, and use `fill`, or else the mask's own.
  Picture mask(const Picture& mask, const std::vector<double>& fill) const;

  /// Moves positions in `original` to where its pixels go, or with `back`, the other way.
  void move_points(std::span<Triple> points, const Picture& original, bool back) const;
  /// Lays something that has the geometry of the augmented image, or that at a whole stride, over
  /// the original.
  Picture undo(const Picture& result, const Picture& original, const Sampling& sampling) const;
};

/// Fails unless the mask has the image's size.
void check_mask(const ArrayInfo& mask, const ArrayInfo& image, std::string_view name);

}  // namespace tilewise
