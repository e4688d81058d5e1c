#include "objects/measure/properties.hpp"

#include <numbers>
#include <set>

#include "base/text.hpp"
#include "io/geo/georeference.hpp"
#include "objects/measure/convex_hull.hpp"

namespace tilewise::objects {
namespace {

using Matrix = std::array<Triple, 3>;

double length_of(const Triple& vector) { return std::sqrt(dot(vector, vector)); }

// Returns those of a symmetric matrix, largest first, by Jacobi rotations.
Triple eigenvalues(Matrix m) {
  constexpr int kRotations = 30;
  constexpr double kNegligible = 1e-17;
  for (int i = 0; i < kRotations; ++i) {
    const auto [p, q, r] = std::array{(i + 1) % 3, (i + 2) % 3, i % 3};
    if (std::abs(m[p][q]) <= kNegligible * (m[p][p] + m[q][q])) continue;
    const double ratio = (m[q][q] - m[p][p]) / (2 * m[p][q]);
    const double tangent = std::copysign(1.0, ratio) / (std::abs(ratio) + std::hypot(ratio, 1));
    const double cosine = 1 / std::hypot(tangent, 1);
    m[p][p] -= tangent * m[p][q];
    m[q][q] += tangent * m[p][q];
    m[p][q] = m[q][p] = 0;
    const auto [rp, rq] = std::pair(m[r][p], m[r][q]);
    m[r][p] = m[p][r] = cosine * (rp - tangent * rq);
    m[r][q] = m[q][r] = cosine * (rq + tangent * rp);
  }
  Triple values = {m[0][0], m[1][1], m[2][2]};
  std::ranges::sort(values, std::greater());
  return values;
}

// Returns the metres in a degree of latitude and of longitude, on the WGS 84 ellipsoid.
Triple metres_in_degrees(double latitude) {
  constexpr double kRadius = 6378137;
  constexpr double kEccentricitySquared = 0.00669437999014;
  constexpr double kDegree = std::numbers::pi / 180;
  const double flattened = 1 - kEccentricitySquared * std::pow(std::sin(latitude * kDegree), 2);
  const double normal = kRadius * kDegree / std::sqrt(flattened);
  return {1, normal * (1 - kEccentricitySquared) / flattened,
          normal * std::cos(latitude * kDegree)};
}

// Channels go by their numbers unless each has a name of its own.
std::vector<std::string> suffixes_of(const ArrayInfo& image) {
  std::vector<std::string> names(image.colour_channels());
  for (int c = 0; c < std::ssize(names); ++c) names[c] = image.band(c).name;
  const std::set<std::string> distinct(names.begin(), names.end());
  for (size_t c = 0; c < names.size() && (distinct.size() < names.size() || distinct.contains(""));
       ++c)
    names[c] = text("{}", c);
  return names;
}

}  // namespace

Properties::Properties(const ArrayInfo& labels, const ArrayInfo* image, bool has_rings, Index time)
    : labels_(labels), has_rings_(has_rings), time_(labels.time.first + time) {
  choose_units();
  name_columns(image);
}

void Properties::choose_units() {
  constexpr double kMillimetre = 1e3;
  constexpr double kMetre = 1e6;
  const World& world = labels_.position.world();
  const bool is_map = world.kind == World::Kind::map;
  const Triple spacing = labels_.spacing();
  const bool is_known = std::ranges::min(std::span(spacing).last(labels_.rank)) > 0;
  const double unit = is_map ? kMetre : world.kind == World::Kind::patient ? kMillimetre : 1;
  const Affine physical = world.in_units({unit, unit, unit}).from_pixels;
  from_source_ = is_map ? world.from_pixels : is_known ? physical : Affine{};
  if (is_map && world.georeference) {
    correction_ = world.georeference->correction();
    is_in_degrees_ =
        !is_known && labels_.rank == 2 && world.georeference->world_crs().unit == "degree";
  }
  metric_ =
      (is_known || is_in_degrees_ ? physical : Affine{}).compose(labels_.position.to_source());
  columns_.unit = !is_known && !is_in_degrees_ ? "px" : is_map ? "m" : unit == 1 ? "um" : "mm";
}

void Properties::name_columns(const ArrayInfo* image) {
  std::vector<std::string>& names = columns_.names;
  const auto add_for_axes = [&](std::string_view stem) {
    for (int a = kX; a >= labels_.first_axis(); --a)
      names.push_back(text("{}_{}", stem, kAxisNames[a]));
  };
  if (labels_.time.count > 1) names.emplace_back("time");
  names.insert(names.end(), {"pixels", labels_.rank == 3 ? "volume" : "area"});
  for (const char* stem :
       {"centroid", "box_min", "box_max", "pixel_centroid", "pixel_begin", "pixel_end"})
    add_for_axes(stem);
  names.emplace_back("score");
  if (labels_.rank == 2) names.emplace_back("perimeter");
  names.insert(names.end(), {"major_axis", "minor_axis", "solidity"});
  for (int ring = 0; ring <= (has_rings_ ? 1 : 0); ++ring) {
    if (ring == 1) names.emplace_back("ring_pixels");
    for (const std::string& suffix :
         image != nullptr ? suffixes_of(*image) : std::vector<std::string>()) {
      for (const char* stem : {"mean", "min", "max"})
        names.push_back(text("{}{}_{}", ring == 1 ? "ring_" : "", stem, suffix));
    }
  }
}

Affine Properties::metric_at(const Triple& centroid) const {
  return is_in_degrees_ ? Affine::scaling(metres_in_degrees(centroid[kY])).compose(metric_)
                        : metric_;
}

void Properties::compute(const Summary& summary, std::vector<double>& values) const {
  const Summary::Shape& shape = summary.shape;
  Triple centroid = shape.mean;
  labels_.position.map_to_source({&centroid, 1});
  centroid = correction_ ? correction_(from_source_(centroid)) : from_source_(centroid);
  const Affine metric = metric_at(centroid);
  const Triple normal = cross(metric.column(kY), metric.column(kX));
  const double pixel =
      labels_.rank == 3 ? std::abs(dot(normal, metric.column(kZ))) : length_of(normal);
  values.clear();
  if (labels_.time.count > 1) values.push_back(static_cast<double>(time_));
  values.insert(values.end(),
                {static_cast<double>(shape.pixels), static_cast<double>(shape.pixels) * pixel});
  add_position(shape, centroid, values);
  values.push_back(rounded_score(shape.score));
  add_shape(summary, metric, values);
  const size_t channels = summary.intensities.size() / (has_rings_ ? 2 : 1);
  for (size_t i = 0; i <= summary.intensities.size(); ++i) {
    if (has_rings_ && i == channels) values.push_back(static_cast<double>(shape.ring_pixels));
    if (i == summary.intensities.size()) break;
    const auto [sum, min, max, count] = summary.intensities[i];
    for (const double value : {sum / static_cast<double>(count), min, max})
      values.push_back(count > 0 ? value : NAN);
  }
}

// Where the map to the world is not affine, the box moves with the centroid.
void Properties::add_position(const Summary::Shape& shape, const Triple& centroid,
                              std::vector<double>& values) const {
  const Affine map = to_world();
  const Triple affine_centroid = map(shape.mean);
  const bool is_affine = !correction_ && !labels_.position.is_nonlinear();
  Triple low = shape.low;
  Triple high = shape.high;
  Triple begin{};
  Triple end{};
  for (const int a : kAxes) {
    double half_pixel = 0;
    for (int k = labels_.first_axis(); k <= kX; ++k) half_pixel += std::abs(map.rows[a][k]) / 2;
    const double shift = is_affine ? 0 : centroid[a] - affine_centroid[a];
    low[a] += shift - half_pixel;
    high[a] += shift + half_pixel;
    begin[a] = static_cast<double>(shape.box[a].begin);
    end[a] = static_cast<double>(shape.box[a].end);
  }
  for (const Triple& place : {centroid, low, high, shape.mean, begin, end})
    values.insert(values.end(), place.rbegin(), place.rbegin() + labels_.rank);
}

void Properties::add_shape(const Summary& summary, const Affine& metric,
                           std::vector<double>& values) const {
  const Summary::Shape& shape = summary.shape;
  const auto pixels = static_cast<double>(shape.pixels);
  if (labels_.rank == 2) {
    const auto [height, width] = std::pair(metric.column_norm(kY), metric.column_norm(kX));
    values.push_back(dot(shape.steps, {std::hypot(height, width), height, width}));
  }
  Matrix covariance{};
  for (const int a : kAxes) {
    for (const int b : kAxes) {
      for (const int k : kAxes)
        covariance[a][b] +=
            metric.rows[a][k] / pixels *
            dot(shape.scatter[k], {metric.rows[b][kZ], metric.rows[b][kY], metric.rows[b][kX]});
    }
  }
  // A solid ellipse's or ellipsoid's variance along an axis is its half-length squared, over rank
  // + 2.
  const Triple variances = eigenvalues(covariance);
  for (const double variance : {variances[0], variances[labels_.rank - 1]})
    values.push_back(2 * std::sqrt((labels_.rank + 2) * std::max(variance, 0.0)));
  const bool is_box = shape.pixels == shape.box.volume();
  values.push_back(
      is_box ? 1
             : pixels / static_cast<double>(convex_pixels(summary.hull, shape.box, labels_.rank)));
}

}  // namespace tilewise::objects
