#include "objects/detect/detection.hpp"

#include <cmath>
#include <span>
#include <utility>

namespace tilewise::objects {
namespace {

// Returns a point's place along a box's width and along its height, from its centre.
std::array<double, 2> in_frame_of(const Detection& box, const Triple& point) {
  const auto [dx, dy] = std::pair(point[kX] - box.x, point[kY] - box.y);
  const auto [cosine, sine] = std::pair(std::cos(box.angle), std::sin(box.angle));
  return {dx * cosine + dy * sine, dy * cosine - dx * sine};
}

// The Sutherland-Hodgman algorithm, in the frame of `a`.
double oriented_intersection(const Detection& a, const Detection& b) {
  std::vector<std::array<double, 2>> polygon;
  for (const Triple& corner : b.corners()) polygon.push_back(in_frame_of(a, corner));
  for (int side = 0; side < 4; ++side) {
    const auto beyond = [&](const std::array<double, 2>& p) {
      return (side < 2 ? p[side] : -p[side - 2]) - (side % 2 == 0 ? a.width : a.height) / 2;
    };
    const auto before = std::exchange(polygon, {});
    for (size_t i = 0; i < before.size(); ++i) {
      const auto& p = before[i];
      const auto& q = before[(i + 1) % before.size()];
      if (beyond(p) <= 0) polygon.push_back(p);
      if ((beyond(p) <= 0) == (beyond(q) <= 0)) continue;
      const double share = beyond(p) / (beyond(p) - beyond(q));
      polygon.push_back({std::lerp(p[0], q[0], share), std::lerp(p[1], q[1], share)});
    }
  }
  double twice = 0;
  for (size_t i = 0; i < polygon.size(); ++i) {
    const auto& next = polygon[(i + 1) % polygon.size()];
    twice += polygon[i][0] * next[1] - polygon[i][1] * next[0];
  }
  return std::abs(twice) / 2;
}

// ProbIoU (Llerena et al., 2021): 1 minus the Hellinger distance between the Gaussians that have
// the boxes' covariances.
double probabilistic_overlap(const Detection& a, const Detection& b) {
  double xx = 0;
  double yy = 0;
  double xy = 0;
  for (const Detection* box : {&a, &b}) {
    const auto [cosine, sine] = std::pair(std::cos(box->angle), std::sin(box->angle));
    const auto [along, across] =
        std::pair(box->width * box->width / 12, box->height * box->height / 12);
    xx += (along * cosine * cosine + across * sine * sine) / 2;
    yy += (along * sine * sine + across * cosine * cosine) / 2;
    xy += (along - across) * cosine * sine / 2;
  }
  const auto [dx, dy] = std::pair(a.x - b.x, a.y - b.y);
  const double determinant = xx * yy - xy * xy;
  const double bhattacharyya =
      (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (8 * determinant) +
      std::log(determinant / (a.area() * b.area() / 144)) / 2;
  return 1 - std::sqrt(1 - std::exp(-std::max(bhattacharyya, 0.0)));
}

}  // namespace

std::array<Triple, 4> Detection::corners() const {
  const auto [cosine, sine] = std::pair(std::cos(angle), std::sin(angle));
  const auto at = [&](double along, double across) {
    return Triple{0, y + along * width * sine + across * height * cosine,
                  x + along * width * cosine - across * height * sine};
  };
  return {at(-0.5, -0.5), at(0.5, -0.5), at(0.5, 0.5), at(-0.5, 0.5)};
}

std::array<double, 2> Detection::half_sides() const {
  if (angle == 0) return {height / 2, width / 2};
  const auto [cosine, sine] = std::pair(std::abs(std::cos(angle)), std::abs(std::sin(angle)));
  return {(width * sine + height * cosine) / 2, (width * cosine + height * sine) / 2};
}

double intersection_area(const Detection& a, const Detection& b) {
  const auto shared = [](double gap, double first, double second) {
    return std::clamp(first + second - std::abs(gap), 0.0, 2 * std::min(first, second));
  };
  const auto [own, theirs] = std::pair(a.half_sides(), b.half_sides());
  const double area = shared(a.y - b.y, own[0], theirs[0]) * shared(a.x - b.x, own[1], theirs[1]);
  return area == 0 || (a.angle == 0 && b.angle == 0) ? area : oriented_intersection(a, b);
}

double intersection_over_union(const Detection& a, const Detection& b) {
  const double shared = intersection_area(a, b);
  return shared / (a.area() + b.area() - shared);
}

Detection enclosing(const Detection& first, const Detection& second) {
  const bool is_larger = first.area() >= second.area();
  Detection result = is_larger ? first : second;
  std::array low = {-result.width / 2, -result.height / 2};
  std::array high = {result.width / 2, result.height / 2};
  for (const Triple& corner : (is_larger ? second : first).corners()) {
    const std::array<double, 2> place = in_frame_of(result, corner);
    for (const int i : {0, 1}) {
      low[i] = std::min(low[i], place[i]);
      high[i] = std::max(high[i], place[i]);
    }
  }
  const Detection own = Detection::between(low[0], low[1], high[0], high[1]);
  result.x += own.x * std::cos(result.angle) - own.y * std::sin(result.angle);
  result.y += own.x * std::sin(result.angle) + own.y * std::cos(result.angle);
  std::tie(result.width, result.height, result.score) =
      std::tie(own.width, own.height, first.score);
  return result;
}

void suppress(std::vector<Detection>& boxes, double most_overlap, bool are_oriented) {
  std::ranges::sort(boxes, {}, [](const Detection& box) {
    return std::tuple(box.label, -box.score, box.y, box.x);
  });
  std::vector<Detection> kept;
  for (size_t i = 0; i < boxes.size(); ++i) {
    const Detection& box = boxes[i];
    const auto earlier = are_oriented ? std::span(boxes).first(i) : std::span(kept);
    const auto suppresses = [&](const Detection& other) {
      return (are_oriented ? probabilistic_overlap : intersection_over_union)(box, other) >
             most_overlap;
    };
    if (std::ranges::none_of(std::ranges::equal_range(earlier, box.label, {}, &Detection::label),
                             suppresses))
      kept.push_back(box);
  }
  boxes = std::move(kept);
}

}  // namespace tilewise::objects
