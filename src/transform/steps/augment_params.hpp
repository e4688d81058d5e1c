#pragma once

#include "transform/steps/steps.hpp"

namespace tilewise {

/// The transform steps that an augmentation pipeline sampled for one example. They move an image,
/// its masks and its points alike.
struct AugmentParams {
  std::vector<Step> steps;

  /// The steps, as --step takes them.
  std::string to_text() const { return steps_as_text(steps); }

  /// Augments an image. It starts a new chain (see LazyImage), so that the result does not depend
  /// on how the image was made.
  LazyImage image(const LazyImage& image) const { return patch(image.with_new_chain(), image); }
  /// Augments a patch of `whole`, and continues the patch's chain. Steps that measure the whole
  /// image, such as stain normalisation, measure `whole`.
  LazyImage patch(LazyImage patch, LazyImage whole) const;
  /// Applies only the geometric steps, without their `fill` and `interp` arguments. The mask must
  /// come from `as_mask`.
  LazyImage mask(LazyImage mask) const;

  /// Maps points from `original` to the augmented image, or with `back`, the other way.
  void move_points(std::span<Triple> points, const LazyImage& original, bool back) const;
  /// Maps a result that has the geometry of the augmented image, perhaps downsampled by an integer
  /// stride, back onto the original.
  LazyImage undo(const LazyImage& result, const LazyImage& original,
                 const Sampling& sampling) const;
};

/// Resamples the mask, as labels, onto the image's pixel grid, with this fill or its own. Fails,
/// calling it `name`, if the two cannot be aligned.
LazyImage as_mask(const LazyImage& mask, const ArrayInfo& image, const std::vector<double>& fill,
                  std::string_view name);

}  // namespace tilewise
