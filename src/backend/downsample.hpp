#pragma once

#include "array/view.hpp"

namespace tilewise::cpu {

/// Makes each pixel of `to` the rounded mean of 2 x 2 pixels of `from`, or for labels the first of
/// them. Both have dense rows, and `from` is twice as wide and as high. Coordinates are ignored.
void downsample2x(const View& from, const View& to, bool labels);

}  // namespace tilewise::cpu
