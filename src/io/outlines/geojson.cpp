#include "io/outlines/geojson.hpp"

#include <charconv>

#include "core/fail.hpp"
#include "io/json.hpp"
#include "io/label_colours.hpp"

namespace tilewise {
namespace {

constexpr size_t kPointsAtOnce = 1024;
constexpr size_t kBytesAtOnce = size_t{128} * 1024;
constexpr double kStepsInPixel = 1e4;  // Coordinates are rounded to these.

std::string digits_of(double coordinate) {
  std::array<char, 48> digits{};
  const double rounded = std::round(coordinate * kStepsInPixel) / kStepsInPixel + 0.0;
  return {digits.begin(),
          std::to_chars(digits.begin(), digits.end(), rounded, std::chars_format::fixed).ptr};
}

}  // namespace

GeoJsonWriter::GeoJsonWriter(const ArrayInfo& info, const File& file, Index time)
    : info_(info),
      file_(file),
      time_(time),
      pending_(R"({"type":"FeatureCollection","features":[)"),
      position_(time > 0 ? file.size() : 0),
      has_polygons_(position_ > std::ssize(pending_)) {
  if (time > 0) pending_.clear();
}

Index GeoJsonWriter::plane_of(Index z) const {
  const auto [depth, height, width] = info_.extent;
  std::array corners = {to_triple({z, 0, 0}), to_triple({z, height, 0}), to_triple({z, 0, width})};
  info_.placement.trace(corners);
  if (std::abs(corners[1][kZ] - corners[0][kZ]) + std::abs(corners[2][kZ] - corners[0][kZ]) >
      1e-3) {
    fail(Fault::usage,
         "--outlines: the result's planes lie across those of its source; save it first, and "
         "take the outlines of that file");
  }
  return static_cast<Index>(std::floor(corners[0][kZ] + 0.5));
}

void GeoJsonWriter::begin_polygon(Index z, Index label, const std::string& name) {
  z_ = z;
  put(std::exchange(has_polygons_, true) ? ",\n" : "\n");
  put(R"({"type":"Feature","geometry":{"type":"Polygon","coordinates":[)");
  const Index plane = plane_of(z);
  const Index time = info_.time.first + time_;
  ending_ = info_.rank == 3 || plane > 0 || time > 0
                ? text(R"(],"plane":{"c":-1,"z":{},"t":{}}})", plane, time)
                : "]}";
  ending_ +=
      text(R"(,"properties":{"objectType":"annotation","classification":{"name":{},"color":[{}]},)"
           R"("measurements":{"label":{}}}})",
           to_text(Json(name)), join(colour_of_label(info_, label)), label);
}

void GeoJsonWriter::add_corner(Index y, Index x, bool begins_ring) {
  const Point corner = {z_, y, x};
  if (begins_ring) {
    if (first_) close_ring();
    put(first_ ? ",[" : "[");
    first_ = last_ = corner;
    ring_is_empty_ = true;
  }
  draw_to(corner);
}

// A bend turns a straight edge into a curve, which needs a point at each pixel.
void GeoJsonWriter::draw_to(const Point& corner) {
  do {
    for (const int a : {kY, kX})
      last_[a] =
          info_.placement.is_bent() ? std::clamp(corner[a], last_[a] - 1, last_[a] + 1) : corner[a];
    const auto [z, y, x] = to_triple(last_);
    points_.push_back({z, y - 0.5, x - 0.5});
    if (points_.size() == kPointsAtOnce) flush_points();
  } while (last_ != corner);
}

void GeoJsonWriter::flush_points() {
  info_.placement.trace(points_);
  const Triple& corner = info_.placement.world().bounds_corner;
  for (const Triple& point : points_) {
    put(text("{}[{},{}]", std::exchange(ring_is_empty_, false) ? "" : ",",
             digits_of(point[kX] + 0.5 - corner[kX]), digits_of(point[kY] + 0.5 - corner[kY])));
  }
  points_.clear();
}

void GeoJsonWriter::close_ring() {
  draw_to(first_.value());
  flush_points();
  put("]");
}

void GeoJsonWriter::end_polygon() {
  close_ring();
  first_.reset();
  put(ending_);
}

void GeoJsonWriter::put(std::string_view words) {
  pending_ += words;
  if (pending_.size() < kBytesAtOnce && !words.empty()) return;
  file_.write(position_, std::as_bytes(std::span(pending_)));
  position_ += std::ssize(pending_);
  pending_.clear();
}

void GeoJsonWriter::finish() {
  if (time_ + 1 == info_.time.count) pending_ += "\n]}\n";
  put({});
}

}  // namespace tilewise
