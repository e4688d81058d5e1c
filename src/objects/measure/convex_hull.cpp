// All arithmetic is exact, on coordinates that are doubled to make the faces' midpoints whole.

#include "objects/measure/convex_hull.hpp"

#include <span>
#include <utility>

#include "base/random.hpp"

namespace tilewise::objects {
namespace {

__extension__ using Wide = __int128;

Point minus(const Point& a, const Point& b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }

Point cross_product(const Point& a, const Point& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

Wide dot_product(const Point& a, const Point& b) {
  return Wide{a[0]} * b[0] + Wide{a[1]} * b[1] + Wide{a[2]} * b[2];
}

// The points p for which normal . p is at most the limit.
struct HalfSpace {
  HalfSpace(const Point& outward, const Point& on)
      : normal(outward), limit(dot_product(outward, on)) {}
  bool excludes(const Point& point) const { return dot_product(normal, point) > limit; }

  Point normal;
  Wide limit;
};

// Appends the hull of one plane's sorted points, in order round it, by Andrew's monotone chain.
void add_plane_hull(std::span<const Point> points, std::vector<Point>& hull) {
  const auto add_chain = [&](const auto& begin, const auto& end) {
    const size_t first = hull.size();
    for (auto point = begin; point != end; hull.push_back(*point++)) {
      while (hull.size() >= first + 2 &&
             cross_product(minus(hull.back(), hull.end()[-2]), minus(*point, hull.back()))[kZ] <= 0)
        hull.pop_back();
    }
    hull.pop_back();
  };
  if (points.size() == 1) return hull.push_back(points.front());
  add_chain(points.begin(), points.end());
  add_chain(points.rbegin(), points.rend());
}

std::vector<HalfSpace> polygon_sides(const std::vector<Point>& vertices) {
  std::vector<HalfSpace> sides;
  for (size_t i = 0; i < vertices.size(); ++i) {
    const Point edge = minus(vertices[(i + 1) % vertices.size()], vertices[i]);
    sides.emplace_back(cross_product(edge, {1, 0, 0}), vertices[i]);
  }
  return sides;
}

// The incremental algorithm: each point replaces the faces that it sees with a cone.
class Polyhedron {
 public:
  // It begins as a tetrahedron within the octahedron round a doubled pixel.
  explicit Polyhedron(const Point& centre) {
    const Point a = minus(centre, {1, 0, 0});
    const Point b = minus(centre, {-1, 0, 0});
    const Point c = minus(centre, {0, 1, 0});
    const Point d = minus(centre, {0, 0, 1});
    for (const auto& [p, q, r, other] :
         {std::array{a, b, c, d}, {a, b, d, c}, {a, c, d, b}, {b, c, d, a}})
      faces_.push_back(Face(p, q, r).side.excludes(other) ? Face(p, r, q) : Face(p, q, r));
  }

  void add(const Point& point) {
    edges_.clear();
    std::erase_if(faces_, [&](const Face& face) {
      if (!face.side.excludes(point)) return false;
      for (size_t i = 0; i < 3; ++i)
        edges_.emplace_back(face.corners[i], face.corners[(i + 1) % 3]);
      return true;
    });
    std::ranges::sort(edges_);
    for (const auto& [from, to] : edges_) {
      if (!std::ranges::binary_search(edges_, std::pair(to, from)))
        faces_.emplace_back(from, to, point);
    }
  }

  std::vector<HalfSpace> sides() const {
    std::vector<HalfSpace> all;
    all.reserve(faces_.size());
    for (const Face& face : faces_) all.push_back(face.side);
    return all;
  }

 private:
  struct Face {
    Face(const Point& a, const Point& b, const Point& c)
        : corners{a, b, c}, side(cross_product(minus(b, a), minus(c, a)), a) {}

    std::array<Point, 3> corners;
    HalfSpace side;
  };

  std::vector<Face> faces_;
  std::vector<std::pair<Point, Point>> edges_;
};

// A random order keeps the number of faces near the final one.
std::vector<HalfSpace> polyhedron_sides(const Point& inside, std::vector<Point> points) {
  const RandomKey key(0);
  for (size_t i = 1; i < points.size(); ++i) std::swap(points[i], points[key[i].bits() % (i + 1)]);
  Polyhedron hull(inside);
  for (const Point& point : points) hull.add(point);
  return hull.sides();
}

Index count_inside(std::span<const HalfSpace> sides, const Extent& extent) {
  Index count = 0;
  for_each_row(Box::of(extent), [&](Index z, Index y) {
    Interval row = {0, extent[kX]};
    for (const auto& [normal, limit] : sides) {
      const Wide room = limit - dot_product(normal, {2 * z, 2 * y, 0});
      const Index step = 2 * normal[kX];
      if (Wide{step} * (step > 0 ? row.end - 1 : row.begin) <= room) continue;
      if (Wide{step} * (step > 0 ? row.begin : row.end - 1) > room) return;
      const Index most = floor_div(static_cast<Index>(room), std::abs(step));
      row = step > 0 ? Interval{row.begin, most + 1} : Interval{-most, row.end};
    }
    count += row.size();
  });
  return count;
}

}  // namespace

void keep_plane_hulls(std::vector<Point>& points) {
  std::ranges::sort(points);
  points.erase(std::ranges::unique(points).begin(), points.end());
  std::vector<Point> hulls;
  for (auto first = points.begin(); first != points.end();) {
    const auto end =
        std::find_if(first, points.end(), [&](const Point& p) { return p[kZ] != (*first)[kZ]; });
    add_plane_hull({std::exchange(first, end), end}, hulls);
  }
  points = std::move(hulls);
}

Index convex_pixels(std::vector<Point> points, const Box& box, int rank) {
  for (Point& point : points) {
    for (const int a : kAxes) point[a] = 2 * (point[a] - box[a].begin);
  }
  std::vector<Point> midpoints;
  midpoints.reserve(points.size() * 2 * rank);
  for (const Point& point : points) {
    for (int a = kX + 1 - rank; a <= kX; ++a) {
      for (const Index step : {-1, 1}) midpoints.emplace_back(point)[a] += step;
    }
  }
  keep_plane_hulls(midpoints);
  return count_inside(
      rank == 3 ? polyhedron_sides(points.front(), std::move(midpoints)) : polygon_sides(midpoints),
      box.extent());
}

}  // namespace tilewise::objects
