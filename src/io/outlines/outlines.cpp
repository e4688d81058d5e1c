#include "io/outlines/outlines.hpp"

#include <charconv>

#include "array/validity.hpp"
#include "base/error.hpp"
#include "io/geo/georeference.hpp"
#include "io/metadata/colours.hpp"
#include "io/outlines/contour_tracer.hpp"
#include "io/text/json.hpp"
#include "pipeline/spill.hpp"

namespace tilewise {
namespace {

constexpr Index kBandRows = 64;
constexpr size_t kPointsAtOnce = 1024;
constexpr size_t kBytesAtOnce = size_t{128} * 1024;
constexpr double kStepsInPixel = 1e4;
// The longest segment, in pixels, of an edge that GCPs or RPCs curve.
constexpr Index kLongestChord = 32;

std::string digits_of(double coordinate, double steps_in_unit) {
  std::array<char, 48> digits{};
  const double rounded = std::round(coordinate * steps_in_unit) / steps_in_unit + 0.0;
  const auto [end, error] =
      std::to_chars(digits.begin(), digits.end(), rounded, std::chars_format::fixed);
  if (error != std::errc{} || !std::isfinite(rounded))
    throw InputError(option("outlines"), "the coordinate {} is out of range", coordinate)
        .with_hint("correct the input's position");
  return {digits.begin(), end};
}

// Returns a power of ten that resolves the same fraction of a pixel in any unit.
double steps_in_unit_of(const World& world) {
  if (world.kind != World::Kind::map) return kStepsInPixel;
  const double pixel =
      std::min(world.from_pixels.column_norm(kY), world.from_pixels.column_norm(kX));
  return kStepsInPixel * std::pow(10, std::max(std::ceil(-std::log10(pixel)), 0.0));
}

// RFC 7946 has dropped the "crs" member, but GDAL reads it, and takes a file without it to be in
// degrees.
std::string crs_member(const World& world) {
  if (world.kind != World::Kind::map || !world.georeference) return {};
  const geo::Crs crs = world.georeference->world_crs();
  std::string name = crs.code > 0 ? text("urn:ogc:def:crs:EPSG::{}", crs.code) : crs.definition;
  if (crs.code == geo::Crs::kWgs84) name = "urn:ogc:def:crs:OGC:1.3:CRS84";
  if (name.empty()) name = R"(LOCAL_CS["unknown",UNIT["unknown",1]])";
  return text(R"("crs":{{"type":"name","properties":{{"name":{}}}}},)", to_text(Json(name)));
}

// Writes polygons as the annotations that QuPath imports. Their corners come in the array's
// pixels, and go out in those of its source, counted from the corner of its bounds, where the
// first pixel lies between 0 and 1. Those of a map go out in its coordinate system.
class GeoJsonWriter {
 public:
  static constexpr Index kWorkingBytes = 512 * 1024;

  // Goes on from what earlier time points have written.
  GeoJsonWriter(const ArrayInfo& info, const File& file, Index time)
      : info_(info),
        file_(file),
        time_(time),
        is_map_(info.position.world().kind == World::Kind::map),
        steps_in_unit_(steps_in_unit_of(info.position.world())),
        pending_(text(R"({{"type":"FeatureCollection",{}"features":[)",
                      crs_member(info.position.world()))),
        position_(time > 0 ? file.size() : 0),
        has_polygons_(position_ > std::ssize(pending_)) {
    if (time > 0) pending_.clear();
    if (const auto& own = info.position.world().georeference) correction_ = own->correction();
  }

  // The source's plane for one of the array's. Fails if that lies across several.
  Index plane_of(Index z) const {
    const auto [depth, height, width] = info_.extent;
    std::array corners = {to_triple({z, 0, 0}), to_triple({z, height, 0}),
                          to_triple({z, 0, width})};
    info_.position.map_to_source(corners);
    if (std::abs(corners[1][kZ] - corners[0][kZ]) + std::abs(corners[2][kZ] - corners[0][kZ]) >
        1e-3) {
      throw UsageError(option("outlines"), "the result's planes lie across those of its source")
          .with_hint("save it first, and take the outlines of that file");
    }
    return static_cast<Index>(std::floor(corners[0][kZ] + 0.5));
  }

  // Whether rings that run clockwise as displayed would break RFC 7946's right-hand rule on a map.
  bool wants_rings_reversed() const {
    const auto [z, y, x] = info_.position.to_world().rows;
    return is_map_ && x[kX] * y[kY] < x[kY] * y[kX];
  }

  void begin_polygon(Index z, Index label, const std::string& name) {
    z_ = z;
    put(std::exchange(has_polygons_, true) ? ",\n" : "\n");
    put(R"({"type":"Feature","geometry":{"type":"Polygon","coordinates":[)");
    const Index plane = plane_of(z);
    const Index time = info_.time.first + time_;
    ending_ = info_.rank == 3 || plane > 0 || time > 0
                  ? text(R"(],"plane":{{"c":-1,"z":{},"t":{}}}}})", plane, time)
                  : "]}";
    ending_ += text(
        R"(,"properties":{{"objectType":"annotation","classification":{{"name":{},"color":[{}]}},)"
        R"("measurements":{{"label":{}}}}}}})",
        to_text(Json(name)), join(colour_of_label(info_, label)), label);
  }

  void add_corner(Index y, Index x, bool begins_ring) {
    const Point corner = {z_, y, x};
    if (begins_ring) {
      if (first_) close_ring();
      put(first_ ? ",[" : "[");
      first_ = last_ = corner;
      ring_is_empty_ = true;
    }
    draw_to(corner);
  }

  void end_polygon() {
    close_ring();
    first_.reset();
    put(ending_);
  }

  void finish() {
    if (time_ + 1 == info_.time.count) pending_ += "\n]}\n";
    put({});
  }

 private:
  // A nonlinear map turns a straight edge into a curve, which needs a point at each pixel.
  void draw_to(const Point& corner) {
    const Index stride = info_.position.is_nonlinear() ? 1
                         : correction_                 ? kLongestChord
                                                       : kMaxDimension;
    do {
      // The points lie on a grid, so that adjacent polygons, which run opposite ways, share them.
      for (const int a : {kY, kX}) {
        last_[a] = std::clamp(corner[a], round_up(last_[a], stride) - stride,
                              round_up(last_[a] + 1, stride));
      }
      const auto [z, y, x] = to_triple(last_);
      points_.push_back({z, y - 0.5, x - 0.5});
      if (points_.size() == kPointsAtOnce) flush_points();
    } while (last_ != corner);
  }

  void close_ring() {
    draw_to(first_.value());
    flush_points();
    put("]");
  }

  void flush_points() {
    info_.position.map_to_source(points_);
    for (const Triple& point : points_) {
      const Triple place = coordinates_of(point);
      put(text("{}[{},{}]", std::exchange(ring_is_empty_, false) ? "" : ",",
               digits_of(place[kX], steps_in_unit_), digits_of(place[kY], steps_in_unit_)));
    }
    points_.clear();
  }

  Triple coordinates_of(const Triple& in_source) const {
    const World& world = info_.position.world();
    if (!is_map_) {
      const Triple& corner = world.bounds_corner;
      return {0, in_source[kY] + 0.5 - corner[kY], in_source[kX] + 0.5 - corner[kX]};
    }
    const Triple place = world.from_pixels(in_source);
    return correction_ ? correction_(place) : place;
  }

  void put(std::string_view words) {
    pending_ += words;
    if (pending_.size() < kBytesAtOnce && !words.empty()) return;
    file_.write(position_, std::as_bytes(std::span(pending_)));
    position_ += std::ssize(pending_);
    pending_.clear();
  }

  const ArrayInfo& info_;
  const File& file_;
  Index time_;
  bool is_map_;
  std::function<Triple(const Triple&)> correction_;  // See `Georeference::correction`.
  double steps_in_unit_;                             // Coordinates are rounded to these.
  std::string pending_;
  Index position_;
  bool has_polygons_;
  std::string ending_;  // The text that closes the current polygon.
  Index z_ = 0;
  std::optional<Point> first_;  // The first corner of the current ring.
  Point last_{};
  std::vector<Triple> points_;
  bool ring_is_empty_ = true;
};

// Tiles come in any order and outlines need rows, so the labels are kept until the end.
class OutlineSink final : public ForwardingSink {
 public:
  OutlineSink(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info, const File& file,
              Index time)
      : ForwardingSink(std::move(sink)),
        job_(job),
        info_(info),
        store_(make_spill_store(job, info, info.box())),
        band_claim_(job.budget().claim(row_bytes(), kBandRows * row_bytes())),
        tracer_(job, info.extent[kX]),
        writer_(info, file, time) {
    job.budget().reserve(info.extent[kX] * Index{sizeof(int32_t)} + GeoJsonWriter::kWorkingBytes);
    writer_.plane_of(0);
  }

  void start() override {
    ForwardingSink::start();
    store_->start();
  }

  void write(const View& pixels) override {
    store_->write(pixels);
    ForwardingSink::write(pixels);
  }

  void finish() override {
    ForwardingSink::finish();
    const Buffer band = job_.budget().allocate(band_claim_.granted);
    for (Index z = 0; z < info_.extent[kZ]; ++z) {
      const Index plane = writer_.plane_of(z);
      if (plane < 0 || (z > 0 && plane == writer_.plane_of(z - 1))) continue;
      for (int c = 0; c < info_.colour_channels(); ++c) {
        scan_plane(z, c, band);
        tracer_.finish({[&](int32_t label) { writer_.begin_polygon(z, label, name_of(label, c)); },
                        [&](Index y, Index x, bool begins) { writer_.add_corner(y, x, begins); },
                        [&] { writer_.end_polygon(); }},
                       writer_.wants_rings_reversed());
      }
    }
    writer_.finish();
  }

 private:
  Index row_bytes() const { return info_.extent[kX] * info_.pixel_bytes(); }

  std::string name_of(int32_t label, int channel) const {
    const Index number = info_.colour_channels() > 1 ? channel : label;
    const bool is_named = number >= 0 && number < std::ssize(info_.class_names);
    const std::string name = info_.colour_channels() > 1 ? info_.band(channel).name
                             : is_named                  ? info_.class_names[number]
                                                         : "";
    return name.empty() ? text("class {}", number) : name;
  }

  void scan_plane(Index z, int channel, const Buffer& band) {
    const auto [depth, height, width] = info_.extent;
    const Index rows = band.size() / row_bytes();
    const double outside =
        info_.background.empty() ? 0 : info_.background[channel % info_.background.size()];
    if (outside != 0 && outside != info_.no_data && !std::isnan(outside))
      job_.warn(
          message("{}: label {} is the fill, and has no outline", option("outlines"), outside));
    std::vector<int32_t> labels(width);
    for (Index top = 0; top < height; top += rows) {
      const Index done = (z * info_.channels + channel) * height + top;
      job_.report_progress("outlining", static_cast<double>(done) /
                                            static_cast<double>(depth * info_.channels * height));
      job_.check_cancelled();
      const View pixels =
          info_.view(band.data(), intersect(Box::at({z, top, 0}, {1, rows, width}), info_.box()));
      store_->read(pixels);
      for (Index y = top; y < pixels.box[kY].end; ++y) {
        with_type(info_.dtype, [&]<class T>(T) {
          read_labels(pixels.row<T>(z, y), channel, saturate<T>(outside), labels);
        });
        if (info_.colour_channels() > 1) {
          for (int32_t& label : labels) label = label != 0 ? channel + 1 : 0;
        }
        tracer_.add_row(labels);
      }
    }
  }

  template <class T>
  void read_labels(const T* pixel, int channel, T outside, std::span<int32_t> labels) const {
    const ValidValues<T> valid(Validity(info_), info_.channels);
    for (int32_t& label : labels) {
      const bool counts = pixel[channel] != outside && valid.is_valid(pixel, channel);
      const double value = counts ? static_cast<double>(pixel[channel]) : 0;
      if (value < kLowest<int32_t> || value > kHighest<int32_t>)
        throw UsageError(option("outlines"), "the label {} is past the limit of 2^31", value)
            .with_hint("number the labels from 1");
      label = std::is_integral_v<T> ? static_cast<int32_t>(value) : saturate<int32_t>(value);
      pixel += info_.channels;
    }
  }

  Job& job_;
  const ArrayInfo& info_;
  std::unique_ptr<SpillStore> store_;
  const Claim& band_claim_;
  ContourTracer tracer_;
  GeoJsonWriter writer_;
};

}  // namespace

std::unique_ptr<Sink> with_outlines(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info,
                                    const File& file, Index time) {
  return std::make_unique<OutlineSink>(std::move(sink), job, info, file, time);
}

}  // namespace tilewise
