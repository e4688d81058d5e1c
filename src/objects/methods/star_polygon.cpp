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
double StarPolygon::overlap(const StarPolygon& other) const {
  double area = 0;
  other.for_each_crossing(centre_, rows_, [&](Index y, const Crossing& theirs) {
    float length = 0;
    for (const Crossing& own : crossings_[y - rows_.begin])
      length += own.winding * std::min(own.x, theirs.x);
    area += length * theirs.winding;
  });
  const double smaller = std::min(area_, other.area_);
  return smaller > 0 ? std::abs(area) / smaller : 0;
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
