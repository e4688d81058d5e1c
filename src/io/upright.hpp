#pragma once

#include "core/array.hpp"

namespace tilewise {

/// Where an array lies, for formats that hold only a scale and an origin along each axis. One that
/// is turned or mirrored keeps its centre in place.
struct Upright {
  explicit Upright(const ArrayInfo& info);

  Triple micrometres{};  ///< In the unit of each axis, which is one that has a name. 0 if unknown.
  Triple steps{};
  Triple origin{};  ///< Of the first pixel's centre.
  bool exact;       ///< Whether these say all that its placement does.
};

}  // namespace tilewise
