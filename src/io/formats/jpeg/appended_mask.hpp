#pragma once

#include "io/open.hpp"

namespace tilewise {

/// The mask that GDAL appends to a JPEG of this extent, with a byte for each pixel. Null if there
/// is none.
ArrayPtr appended_mask(const SharedFile& file, const Extent& extent);

}  // namespace tilewise
