#include "io/geo/gcps.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilewise::geo {
namespace {

// Gauss-Jordan elimination of the first `count` columns, which are symmetric and so need no
// pivoting. Returns whether they are regular.
template <class Rows>
bool eliminate(Rows& rows, int count, double least_pivot) {
  for (int i = 0; i < count; ++i) {
    const double pivot = rows[i][i];
    if (!std::isfinite(pivot) || pivot < least_pivot) return false;
    for (double& value : rows[i]) value /= pivot;
    for (int other = 0; other < count; ++other) {
      const double share = other == i ? 0 : rows[other][i];
      for (size_t k = 0; k < rows[i].size(); ++k) rows[other][k] -= share * rows[i][k];
    }
  }
  return true;
}

}  // namespace

GcpPolynomial::Terms GcpPolynomial::terms_at(const Triple& pixel) const {
  const double y = (pixel[kY] - centre_[kY]) / radius_;
  const double x = (pixel[kX] - centre_[kX]) / radius_;
  return {1, y, x, y * y, y * x, x * x};
}

std::optional<GcpPolynomial> GcpPolynomial::fit(std::span<const Gcp> points, int order) {
  constexpr double kLeastPivot = 1e-13;
  const int count = order == 1 ? 3 : kMaxTerms;
  if (std::ssize(points) < count) return std::nullopt;
  const auto size = static_cast<double>(points.size());
  GcpPolynomial result;
  result.origin_ = points.front().place;
  for (const Gcp& point : points) {
    for (const int a : {kY, kX}) result.centre_[a] += point.pixel[a] / size;
  }
  for (const Gcp& point : points) {
    for (const int a : {kY, kX})
      result.radius_ = std::max(result.radius_, std::abs(point.pixel[a] - result.centre_[a]));
  }
  // The normal equations, with a right side for each axis.
  std::array<std::array<double, kMaxTerms + 3>, kMaxTerms> rows{};
  for (const Gcp& point : points) {
    const Terms terms = result.terms_at(point.pixel);
    for (int i = 0; i < count; ++i) {
      for (int k = 0; k < count; ++k) rows[i][k] += terms[i] * terms[k];
      for (const int a : {kY, kX})
        rows[i][kMaxTerms + a] += terms[i] * (point.place[a] - result.origin_[a]);
    }
  }
  if (!eliminate(rows, count, kLeastPivot * size)) return std::nullopt;
  for (int i = 0; i < count; ++i) {
    for (const int a : {kY, kX}) result.weights_[a][i] = rows[i][kMaxTerms + a];
  }
  return result;
}

Triple GcpPolynomial::operator()(const Triple& pixel) const {
  const Terms terms = terms_at(pixel);
  Triple place = pixel;
  for (const int a : {kY, kX})
    place[a] =
        origin_[a] + std::inner_product(terms.begin(), terms.end(), weights_[a].begin(), 0.0);
  return place;
}

Affine GcpPolynomial::linear_part() const {
  Affine map;
  for (const int a : {kY, kX})
    map.rows[a] = {0, weights_[a][1] / radius_, weights_[a][2] / radius_,
                   origin_[a] + weights_[a][0]};
  return map.compose(Affine::shifting({0, -centre_[kY], -centre_[kX]}));
}

std::vector<Gcp> unwrapped(std::vector<Gcp> points) {
  constexpr double kNearAntimeridian = 170;
  constexpr double kTurn = 360;
  const auto east = std::ranges::count_if(
      points, [](const Gcp& point) { return point.place[kX] > kNearAntimeridian; });
  const auto west = std::ranges::count_if(
      points, [](const Gcp& point) { return point.place[kX] < -kNearAntimeridian; });
  if (east == 0 || east + west < std::ssize(points)) return points;
  for (Gcp& point : points) point.place[kX] += point.place[kX] < 0 ? kTurn : 0;
  return points;
}

}  // namespace tilewise::geo
