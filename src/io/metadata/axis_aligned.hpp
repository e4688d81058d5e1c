#pragma once

#include "array/array.hpp"

namespace tilewise {

/// Where an array lies, for formats that hold only a scale and an origin along each axis. One that
/// is turned or mirrored keeps its centre in place.
struct AxisAligned {
  explicit AxisAligned(const ArrayInfo& info);

  Triple micrometres{};  ///< The length of each axis's unit, or 0 if unknown.
  Triple steps{};
  Triple origin{};  ///< The centre of the first pixel.
  bool exact;       ///< Whether these say all that its spatial transform does.
};

}  // namespace tilewise
