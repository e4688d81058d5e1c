#pragma once

#include "transform/steps.hpp"

namespace tilewise {

/// The steps that a pipeline chose for one sample. They move an image, its masks and its points
/// alike.
struct Draw {
  std::vector<Step> steps;

  /// The steps, as --step takes them.
  std::string to_text() const;

  /// Starts a new chain, so that the result does not depend on how the image was made.
  Picture image(const Picture& image) const { return patch(image.settled(), image); }
  /// Goes on with the patch's chain. Statistics and stains are fitted to `whole`.
  Picture patch(Picture patch, Picture whole) const;
  /// Takes only the steps that move, without their fill and their filter. `as_mask` makes the mask.
  Picture mask(Picture mask) const;

  /// Moves positions in `original` to where its pixels go, or with `back`, the other way.
  void move_points(std::span<Triple> points, const Picture& original, bool back) const;
  /// Lays something that has the geometry of the augmented image, or that at a whole stride, over
  /// the original.
  Picture undo(const Picture& result, const Picture& original, const Sampling& sampling) const;
};

/// The mask as labels on the image's pixels, with this fill or its own, at the start of a new
/// chain. Fails, calling it `name`, if the two cannot be matched.
Picture as_mask(const Picture& mask, const ArrayInfo& image, const std::vector<double>& fill,
                std::string_view name);

}  // namespace tilewise
