#pragma once

#include "transform/lazy_image.hpp"

namespace tilewise {

/// The map from an image's pixels to those of another that is used with it: by their places in the
/// world if both have one, and else by their extents. Fails, saying why, if they do not go
/// together.
Affine matching(const ArrayInfo& image, const ArrayInfo& other);

/// Whether all of the image lies on the other, to within a pixel of that.
bool lies_within(const ArrayInfo& image, const Affine& back, const ArrayInfo& other);

/// `other` on the image's pixels, with the image's position, at the start of a new chain. `back` is
/// their matching.
LazyImage matched(const LazyImage& other, const ArrayInfo& image, const Affine& back);

}  // namespace tilewise
