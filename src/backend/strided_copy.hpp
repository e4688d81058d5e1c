#pragma once

#include "array/view.hpp"

namespace tilewise::cpu {

/// As `copy_pixels`, but fast where one view is a plane and the other is one channel of several.
/// The other channels of `to` are rewritten as they are, so no other thread may be writing them.
void strided_copy(const View& from, const View& to);

}  // namespace tilewise::cpu
