#pragma once

#include "array/array.hpp"
#include "image_ops/warp.hpp"
#include "transform/geometry/border.hpp"
#include "transform/lazy_image.hpp"

// Users' per-axis lists are in the order x, y, z. `name` is what error messages call a value.

namespace tilewise {

/// Applies all of the Geometry's transforms by resampling the best pyramid level once.
LazyImage apply_geometry(const LazyImage& image, const Geometry& geometry);

/// Multiplies the size along each axis by its factor. The top left corner stays in place.
LazyImage scale(const LazyImage& image, const Triple& factors, const Sampling& sampling);
/// Returns the scale factors that give a pixel size of `mpp` micrometres.
Triple factors_for_spacing(const ArrayInfo& info, std::span<const double> mpp, const Message& name);
LazyImage resize(const LazyImage& image, const Extent& extent, const Sampling& sampling);

LazyImage flip(const LazyImage& image, std::string_view axes, const Message& name);

/// Returns the inverse of a rotation that is anticlockwise to one who looks along `axis`. It is
/// rigid in the world, as far as the spacing is known.
Affine rotation(const ArrayInfo& info, double degrees, const Triple& axis);
/// Transforms the image about its centre. `back` maps output pixels to input pixels, and its
/// translation is ignored. `expand` grows the result to hold all of it.
LazyImage move_about_centre(const LazyImage& image, const Affine& back, bool expand,
                            const Sampling& sampling);

/// Takes every `step`-th pixel from `first`, as a NumPy slice does. `dropped` is an axis of a
/// volume that has length 1 afterwards, and is squeezed out.
LazyImage strided_slice(const LazyImage& image, const Point& first, const Point& step,
                        const Extent& count, std::optional<int> dropped);

/// The pixels of `box`, as an array of their own. Where the box reaches past the source, the border
/// rule (padding mode) holds, with the source's background as its constant.
ArrayPtr crop(ArrayPtr source, const Box& box, Border border = Border::constant);

/// The source, sampled through a warp into an array that `info` describes. Beyond the source the
/// border rule holds, with the source's background as its constant.
ArrayPtr warped(ArrayPtr source, const Warp& warp, const Borders& border, ArrayInfo info);

/// Formats the spatial shape for messages, as in "512 x 768".
std::string shape_text(const ArrayInfo& info);

/// Returns the map from an image's pixels to those of `other`, such as its mask. It uses their
/// world coordinates if both have them, and else their extents. Fails, saying why, if they cannot
/// be aligned.
Affine matching(const ArrayInfo& image, const ArrayInfo& other);

/// Rounds each term of a map to a whole number if that moves no pixel of the extent noticeably.
/// Files round their maps, which must not turn a flip or a shift into a blend.
Affine rounded_over(Affine map, const Extent& extent);

/// Whether `back` maps all of the image to within one pixel of `other`.
bool lies_within(const ArrayInfo& image, const Affine& back, const ArrayInfo& other);

/// Resamples `other` onto the image's pixel grid, through the map `back` from `matching`. The
/// result has the image's position, and starts a new chain (see LazyImage).
LazyImage matched(const LazyImage& other, const ArrayInfo& image, const Affine& back);

}  // namespace tilewise
