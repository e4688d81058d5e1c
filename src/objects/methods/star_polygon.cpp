#include "objects/methods/star_polygon.hpp"

#include <numbers>

namespace tilewise::objects {
namespace {

constexpr float kShortestRay = 1e-3F;
// StarDist adds the centre in float32, which rounds away a cosine that should have been 0.
constexpr float kRoundedAway = 0x1p-14F;

// Truncates a coordinate of the image, which is given and returned relative to a centre.
int truncate_from(float offset, Index centre) {
  const float nudged = offset + kRoundedAway;
  const int below =
      static_cast<int>(nudged) - (nudged < static_cast<float>(static_cast<int>(nudged)) ? 1 : 0);
  return below + (below + centre < 0 && offset > static_cast<float>(below) ? 1 : 0);
}

using Corner = std::array<int, 2>;  // y and x.

constexpr double kFloatRounding = 1e-7;

Index cross_of(const Corner& a, const Corner& b) { return Index{a[1]} * b[0] - Index{a[0]} * b[1]; }
Corner between(const Corner& from, const Corner& to) { return {to[0] - from[0], to[1] - from[1]}; }

// Returns 1 or -1 for the side of a line that a point lies on. The point is moved by an
// infinitesimal `nudge` along x, and by far less along y, so it never lies on the line.
int side_of(const Corner& from, const Corner& along, const Corner& point, int nudge) {
  Index turn = cross_of(along, between(from, point));
  if (turn == 0) turn = along[0] != 0 ? -nudge * along[0] : nudge * along[1];
  return turn > 0 ? 1 : -1;
}

int winding_number(std::span<const Corner> ring, const Corner& point, int nudge) {
  const auto is_past = [&](const Corner& corner) { return 2 * corner[0] > 2 * point[0] + nudge; };
  int winding = 0;
  for (size_t k = 0; k + 1 < ring.size(); ++k) {
    const int direction = is_past(ring[k + 1]) ? 1 : -1;
    if (is_past(ring[k]) != is_past(ring[k + 1]) &&
        side_of(ring[k], between(ring[k], ring[k + 1]), point, nudge) == direction)
      winding += direction;
  }
  return winding;
}

// Returns twice the area that the parts of a ring inside another sweep about the origin. By Green's
// theorem, the sum of this both ways round is twice their intersection.
Index swept_inside(std::span<const Corner> ring, std::span<const Corner> other, int nudge) {
  int winding = winding_number(other, ring.front(), nudge);
  Index twice = 0;
  std::vector<std::tuple<double, Corner, int>> crossings;
  for (size_t i = 0; i + 1 < ring.size(); ++i) {
    const Corner own = between(ring[i], ring[i + 1]);
    crossings.clear();
    for (size_t k = 0; k + 1 < other.size(); ++k) {
      const Corner theirs = between(other[k], other[k + 1]);
      const int entered = side_of(other[k], theirs, ring[i + 1], nudge);
      if (entered == side_of(other[k], theirs, ring[i], nudge) ||
          side_of(ring[i], own, other[k], -nudge) == side_of(ring[i], own, other[k + 1], -nudge))
        continue;
      const auto reached = static_cast<double>(cross_of(between(ring[i], other[k]), theirs));
      const auto whole = static_cast<double>(cross_of(own, theirs));
      const auto rounded = [&](int a) {
        return ring[i][a] + static_cast<int>(std::floor(own[a] * reached / whole + 0.5));
      };
      crossings.emplace_back(reached / whole, Corner{rounded(0), rounded(1)}, entered);
    }
    std::ranges::sort(crossings);
    Corner last = ring[i];
    for (const auto& [share, point, entered] : crossings) {
      twice += winding * cross_of(std::exchange(last, point), point);
      winding += entered;
    }
    twice += winding * cross_of(last, ring[i + 1]);
  }
  return twice;
}

}  // namespace

StarPolygon::StarPolygon(Index rays) : vertices_(rays + 1), truncated_(rays + 1) {
  for (Index k = 0; k < rays; ++k) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(rays);
    const auto exact = [](double value) {
      return std::abs(value) < 1e-9 ? 0.0F : static_cast<float>(value);
    };
    directions_.push_back({exact(std::sin(angle)), exact(std::cos(angle))});
  }
}

void StarPolygon::assign(const Point& centre, std::span<const float> distances) {
  centre_ = centre;
  for (size_t k = 0; k < directions_.size(); ++k) {
    const float distance = distances[k] > kShortestRay ? distances[k] : kShortestRay;
    vertices_[k] = {distance * directions_[k].y, distance * directions_[k].x};
    truncated_[k] = {truncate_from(vertices_[k].y, centre[kY]),
                     truncate_from(vertices_[k].x, centre[kX])};
  }
  vertices_.back() = vertices_.front();
  truncated_.back() = truncated_.front();
  Index twice = 0;
  for (size_t k = 0; k < directions_.size(); ++k)
    twice += truncated_[k][1] * truncated_[k + 1][0] - truncated_[k][0] * truncated_[k + 1][1];
  area_ = static_cast<double>(std::abs(twice)) / 2;
}

template <class Visit>
void StarPolygon::for_each_crossing(const Point& origin, Interval rows, Visit visit) const {
  const Index down = centre_[kY] - origin[kY];
  const Index right = centre_[kX] - origin[kX];
  for (size_t k = 0; k < directions_.size(); ++k) {
    const auto [y0, x0] = truncated_[k];
    const auto [y1, x1] = truncated_[k + 1];
    const Interval crossed = intersect({std::min(y0, y1) + down, std::max(y0, y1) + down}, rows);
    if (crossed.empty()) continue;
    const float slope = static_cast<float>(x1 - x0) / static_cast<float>(y1 - y0);
    Crossing crossing = {static_cast<float>(x0 + right) +
                             slope * (static_cast<float>(crossed.begin - down - y0) + 0.5F),
                         y1 > y0 ? 1.0F : -1.0F};
    for (Index y = crossed.begin; y < crossed.end; ++y, crossing.x += slope) visit(y, crossing);
  }
}

void StarPolygon::index_rows() {
  const auto [top, bottom] = std::ranges::minmax(truncated_);
  rows_ = {top[0], bottom[0]};
  crossings_.resize(std::max<size_t>(crossings_.size(), rows_.size()));
  for (Index y = 0; y < rows_.size(); ++y) crossings_[y].clear();
  for_each_crossing(centre_, rows_, [&](Index y, const Crossing& crossing) {
    crossings_[y - rows_.begin].push_back(crossing);
  });
}

// Along a row, a polygon's winding number is a sum of steps. The product of two steps integrates
// to the smaller of their positions, but for a constant that cancels.
double StarPolygon::estimate_intersection(const StarPolygon& other) const {
  double area = 0;
  other.for_each_crossing(centre_, rows_, [&](Index y, const Crossing& theirs) {
    float length = 0;
    for (const Crossing& own : crossings_[y - rows_.begin])
      length += own.winding * std::min(own.x, theirs.x);
    area += length * theirs.winding;
  });
  return std::abs(area);
}

bool StarPolygon::overlaps(const StarPolygon& other, double share) const {
  // Rounding a crossing changes the area by up to the length of the edges beside it.
  constexpr double kDoubtfulPixels = 3;
  constexpr double kDoubtfulEdges = 10;
  const double smaller = std::min(area_, other.area_);
  if (smaller == 0) return false;
  const double excess = estimate_intersection(other) - share * smaller;
  const double edge =
      std::sqrt(std::max(area_, other.area_)) / static_cast<double>(directions_.size());
  if (std::abs(excess) > kDoubtfulPixels + kDoubtfulEdges * edge) return excess > 0;
  std::vector<Corner> theirs = other.truncated_;
  for (Corner& corner : theirs) {
    corner[0] += static_cast<int>(other.centre_[kY] - centre_[kY]);
    corner[1] += static_cast<int>(other.centre_[kX] - centre_[kX]);
  }
  const Index twice = swept_inside(truncated_, theirs, 1) + swept_inside(theirs, truncated_, -1);
  return static_cast<double>(std::abs(twice)) > 2 * share * smaller * (1 + kFloatRounding);
}

void StarPolygon::paint(const Dense<std::int32_t>& labels, std::int32_t label) {
  const auto [top, bottom] = std::ranges::minmax(vertices_, {}, &Vertex::y);
  const auto span_of = [&](float low, float high, int axis) {
    return intersect({centre_[axis] + static_cast<Index>(std::ceil(low)),
                      centre_[axis] + static_cast<Index>(std::floor(high)) + 1},
                     labels.box[axis]);
  };
  const Interval rows = span_of(top.y, bottom.y, kY);
  for (Index row = rows.begin; row < rows.end; ++row) {
    const auto y = static_cast<float>(row - centre_[kY]);
    edges_.clear();
    for (size_t k = 0; k < directions_.size(); ++k) {
      const auto [a, b] = std::pair(vertices_[k], vertices_[k + 1]);
      const auto is_above = [&](const Vertex& v) { return y < bottom.y ? v.y <= y : v.y < y; };
      if (is_above(a) != is_above(b)) edges_.push_back(a.x + (b.x - a.x) * (y - a.y) / (b.y - a.y));
    }
    std::ranges::sort(edges_);
    for (size_t i = 0; i + 1 < edges_.size(); i += 2) {
      const Interval inside = span_of(edges_[i], edges_[i + 1], kX);
      if (inside.empty()) continue;
      std::int32_t* const first = labels.at({0, row, inside.begin});
      std::replace(first, first + inside.size(), 0, label);
    }
  }
}

}  // namespace tilewise::objects
