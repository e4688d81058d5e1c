#pragma once

#include "core/view.hpp"

namespace tilewise {

/// The same memory and box, read from the other end.
View mirrored_along(View view, int axis);
/// Moves the pixels themselves, in host memory.
void reverse_along(const View& view, int axis);

}  // namespace tilewise
