#pragma once

#include <vector>

#include "base/box.hpp"

namespace tilewise::objects {

/// Keeps only the vertices of each plane's convex hull.
void keep_plane_hulls(std::vector<Point>& points);

/// Counts the pixels of an object's convex hull, as scikit-image's `area_convex` does: those whose
/// centres lie in or on the hull of the midpoints of its pixels' faces. `points` holds at least the
/// pixels that are vertices of a plane's hull, and `box` is their bounding box.
Index convex_pixels(std::vector<Point> points, const Box& box, int rank);

}  // namespace tilewise::objects
