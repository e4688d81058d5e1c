#pragma once

#include "array/array.hpp"

namespace tilewise {

/// The pixels of `box`, as an array of their own. Where the box reaches past the source, the border
/// rule holds, with the source's background as its constant.
ArrayPtr crop(ArrayPtr source, const Box& box, Border border = Border::constant);

}  // namespace tilewise
