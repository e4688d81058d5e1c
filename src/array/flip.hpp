#pragma once

#include "array/view.hpp"

namespace tilewise {

/// Returns a view of the same memory and box, with a negative stride along the axis.
View mirrored_along(View view, int axis);
/// Moves the pixels themselves, in host memory.
void reverse_along(const View& view, int axis);

}  // namespace tilewise
