#pragma once

#include "objects/runs.hpp"

namespace tilewise::objects {

/// A star-convex polygon, as StarDist predicts them: a centre, and a distance along each of some
/// evenly spread rays. An object is reused for many polygons.
class StarPolygon {
 public:
  explicit StarPolygon(Index rays);

  void assign(const Point& centre, std::span<const float> distances);

  /// Prepares this polygon for `overlaps`.
  void index_rows();
  /// Whether the intersection is more than this share of the smaller of the two areas. As in
  /// StarDist, vertices are truncated to integers for this, and the points where edges cross are
  /// rounded.
  bool overlaps(const StarPolygon& other, double share) const;

  /// Gives the label to those pixels in the polygon, or on its edge, that have none yet.
  void paint(const Dense<std::int32_t>& labels, std::int32_t label);

 private:
  struct Vertex {
    float y;
    float x;
  };
  struct Crossing {
    float x;
    float winding;
  };

  /// Calls `visit(row, crossing)` wherever a truncated edge crosses the middle of one of the rows.
  /// Both count from `origin`.
  template <class Visit>
  void for_each_crossing(const Point& origin, Interval rows, Visit visit) const;

  /// Integrates the intersection along the middle of each row, which rounds nothing.
  double estimate_intersection(const StarPolygon& other) const;

  std::vector<Vertex> directions_;
  Point centre_{};
  // These count from the centre, and repeat the first vertex at the end.
  std::vector<Vertex> vertices_;
  std::vector<std::array<int, 2>> truncated_;
  double area_ = 0;
  Interval rows_;
  std::vector<std::vector<Crossing>> crossings_;  // By row.
  std::vector<float> edges_;
};

}  // namespace tilewise::objects
