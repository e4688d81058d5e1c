#pragma once

#include <vector>

#include "base/affine.hpp"

namespace tilewise::objects {

/// A box, which may be turned. Its coordinates are in pixels, from the image's top left corner.
struct Detection {
  static Detection between(double left, double top, double right, double bottom) {
    return {(left + right) / 2, (top + bottom) / 2, right - left, bottom - top};
  }

  double area() const { return width * height; }
  /// Returns the corners as z, y, x, clockwise as displayed.
  std::array<Triple, 4> corners() const;
  /// Returns half of the height and of the width of its bounding box.
  std::array<double, 2> half_sides() const;

  double x = 0;  ///< Its centre.
  double y = 0;
  double width = 0;
  double height = 0;
  double angle = 0;  ///< In radians, clockwise as displayed.
  float score = 0;
  std::int32_t label = 0;
  Index window = 0;  ///< The number of the window that it was found in.
};

double intersection_area(const Detection& a, const Detection& b);
double intersection_over_union(const Detection& a, const Detection& b);

/// Returns the smallest box that holds both and is turned as the larger is. It has the first's
/// score.
Detection enclosing(const Detection& first, const Detection& second);

/// Non-maximum suppression within each class. Oriented boxes are compared by ProbIoU, and as in
/// Ultralytics a suppressed one still suppresses others.
void suppress(std::vector<Detection>& boxes, double most_overlap, bool are_oriented);

}  // namespace tilewise::objects
