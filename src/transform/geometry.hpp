#pragma once

#include "core/array.hpp"

namespace tilewise {

/// Applies all of the geometry's steps in one sampling of the pyramid's best level.
ArrayPtr apply_geometry(const Pyramid& source, const Geometry& geometry);

}  // namespace tilewise
