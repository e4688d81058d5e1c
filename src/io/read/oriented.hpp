#pragma once

#include "array/array.hpp"

namespace tilewise {

/// The pyramid as it is meant to be shown. `orientation` is the value of the TIFF and EXIF tag.
Pyramid oriented(Pyramid stored, int orientation);

/// The orientation in an EXIF block, which is laid out as a TIFF. 1, for upright, if it has none.
int exif_orientation(std::span<const std::byte> exif);

}  // namespace tilewise
