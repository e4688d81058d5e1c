#pragma once

#include "objects/runs.hpp"

namespace tilewise::objects {

/// Returns the size of a pixel along each axis, relative to the smallest. All are 1 unless the
/// image's spacing is known along each of its axes.
Triple relative_spacing(const ArrayInfo& info);

/// The exact Euclidean distance transform. `squares` comes with 0 at the features and infinity
/// elsewhere, and gets the squared distance to the nearest feature. If `ids` is not null, each of
/// its values becomes that of the nearest feature.
void distance_transform(const Dense<float>& squares, const Triple& spacing, Index* ids = nullptr);

}  // namespace tilewise::objects
