#include "io/outlines/geojson_writer.hpp"

#include <charconv>

#include "base/error.hpp"
#include "io/geo/georeference.hpp"
#include "io/text/json.hpp"

namespace tilewise {
namespace {

constexpr size_t kVerticesAtOnce = 1024;
constexpr Index kWriterBytes = 512 * kKiB;
constexpr double kStepsInPixel = 1e4;

void append_coordinate(double coordinate, std::string& line) {
  std::array<char, 48> digits{};
  const auto [end, error] =
      std::to_chars(digits.begin(), digits.end(), coordinate, std::chars_format::fixed);
  if (error != std::errc{} || !std::isfinite(coordinate))
    throw InputError(option("outlines"), "the coordinate {} is out of range", coordinate)
        .with_hint("correct the input's position");
  line.append(digits.begin(), end);
}

// Returns a power of ten that resolves the same fraction of a pixel in any unit.
double steps_in_unit_of(const World& world) {
  const double pixel =
      std::min(world.from_pixels.column_norm(kY), world.from_pixels.column_norm(kX));
  return kStepsInPixel * std::pow(10, std::max(std::ceil(-std::log10(pixel)), 0.0));
}

// RFC 7946 has dropped the "crs" member, but GDAL reads it, and takes a file without it to be in
// degrees.
std::string crs_member(const World& world) {
  if (!world.georeference) return {};
  const geo::Crs crs = world.georeference->world_crs();
  std::string name = crs.code > 0 ? text("urn:ogc:def:crs:EPSG::{}", crs.code) : crs.definition;
  if (crs.code == geo::Crs::kWgs84) name = "urn:ogc:def:crs:OGC:1.3:CRS84";
  if (name.empty()) name = R"(LOCAL_CS["unknown",UNIT["unknown",1]])";
  return text(R"("crs":{{"type":"name","properties":{{"name":{}}}}},)", to_text(Json(name)));
}

}  // namespace

VectorCoordinates::VectorCoordinates(const ArrayInfo& info, bool in_pixels)
    : info_(info),
      is_map_(!in_pixels && info.position.world().kind == World::Kind::map),
      steps_in_unit_(is_map_ ? steps_in_unit_of(info.position.world()) : kStepsInPixel) {
  if (const auto& own = info.position.world().georeference; own && is_map_)
    correction_ = own->correction();
}

void VectorCoordinates::operator()(std::span<Triple> positions) const {
  const World& world = info_.position.world();
  info_.position.map_to_source(positions);
  for (Triple& place : positions) {
    if (is_map_) place = world.from_pixels(place);
    if (correction_) place = correction_(place);
    for (const int a : {kY, kX}) {
      if (!is_map_) place[a] += 0.5 - world.bounds_corner[a];
      place[a] = std::round(place[a] * steps_in_unit_) / steps_in_unit_ + 0.0;
    }
  }
}

GeoJsonWriter::GeoJsonWriter(Job& job, VectorCoordinates coordinates, const File& file, Index time)
    : coordinates_(std::move(coordinates)), info_(coordinates_.info()), writer_(file), time_(time) {
  job.budget().reserve(kWriterBytes);
  const std::string opening = text(R"({{"type":"FeatureCollection",{}"features":[)",
                                   coordinates_.is_map() ? crs_member(info_.position.world()) : "");
  has_features_ = file.size() > std::ssize(opening);
  if (time == 0) writer_.put(opening);
}

Index GeoJsonWriter::plane_of(Index z) const {
  const auto [depth, height, width] = info_.extent;
  std::array corners = {to_triple({z, 0, 0}), to_triple({z, height, 0}), to_triple({z, 0, width})};
  info_.position.map_to_source(corners);
  if (std::abs(corners[1][kZ] - corners[0][kZ]) + std::abs(corners[2][kZ] - corners[0][kZ]) >
      1e-3) {
    throw UsageError(option("outlines"), "the result's planes lie across those of its source")
        .with_hint("save it first, and take the outlines of that file");
  }
  return static_cast<Index>(std::floor(corners[0][kZ] + 0.5));
}

bool GeoJsonWriter::wants_rings_reversed() const {
  const auto [z, y, x] = info_.position.to_world().rows;
  return coordinates_.is_map() && x[kX] * y[kY] < x[kY] * y[kX];
}

void GeoJsonWriter::open_list() { writer_.put(std::exchange(needs_comma_, false) ? ",[" : "["); }

void GeoJsonWriter::close_list() {
  writer_.put("]");
  needs_comma_ = true;
}

void GeoJsonWriter::begin_feature(Index polygons) {
  is_multiple_ = polygons != 1;
  needs_comma_ = false;
  writer_.put(std::exchange(has_features_, true) ? ",\n" : "\n");
  writer_.put(text(R"({{"type":"Feature","geometry":{{"type":"{}Polygon","coordinates":)",
                   is_multiple_ ? "Multi" : ""));
  if (is_multiple_) open_list();
}

void GeoJsonWriter::begin_polygon() { open_list(); }
void GeoJsonWriter::begin_ring() { open_list(); }

void GeoJsonWriter::add_vertex(const Triple& position) {
  if (!first_) first_ = position;
  vertices_.push_back(position);
  if (vertices_.size() == kVerticesAtOnce) flush_vertices();
}

void GeoJsonWriter::flush_vertices() {
  coordinates_(vertices_);
  std::string line;
  for (const Triple& vertex : vertices_) {
    append_coordinate(vertex[kX], line += std::exchange(needs_comma_, true) ? ",[" : "[");
    append_coordinate(vertex[kY], line += ',');
    line += ']';
  }
  writer_.put(line);
  vertices_.clear();
}

void GeoJsonWriter::end_ring() {
  vertices_.push_back(std::exchange(first_, {}).value());
  flush_vertices();
  close_list();
}

void GeoJsonWriter::end_polygon() { close_list(); }

void GeoJsonWriter::end_feature(Index z, std::string_view properties) {
  if (is_multiple_) close_list();
  const Index plane = plane_of(z);
  const Index time = info_.time.first + time_;
  if (info_.rank == 3 || plane > 0 || time > 0)
    writer_.put(text(R"(,"plane":{{"c":-1,"z":{},"t":{}}})", plane, time));
  writer_.put(text(R"(}},"properties":{{{}}}}})", properties));
}

void GeoJsonWriter::finish() {
  if (time_ + 1 == info_.time.count) writer_.put("\n]}\n");
  writer_.flush();
}

}  // namespace tilewise
