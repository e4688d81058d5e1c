#pragma once

#include "array/array.hpp"
#include "image_ops/warp.hpp"
#include "transform/geometry/border.hpp"

namespace tilewise {

/// The source, sampled through a warp into an array that `info` describes. Beyond the source the
/// border rule holds, with the source's background as its constant.
ArrayPtr warped(ArrayPtr source, const Warp& warp, const Borders& border, ArrayInfo info);

}  // namespace tilewise
