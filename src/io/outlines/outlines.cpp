#include "io/outlines/outlines.hpp"

#include "array/validity.hpp"
#include "base/error.hpp"
#include "io/metadata/colours.hpp"
#include "io/outlines/contour_tracer.hpp"
#include "io/outlines/geojson_writer.hpp"
#include "io/text/json.hpp"
#include "pipeline/spill.hpp"

namespace tilewise {
namespace {

constexpr Index kBandRows = 64;
// The longest segment, in pixels, of an edge that GCPs or RPCs curve.
constexpr Index kLongestChord = 32;

// Writes regions as the annotations that QuPath imports. Their edges follow the pixels exactly.
class AnnotationWriter {
 public:
  AnnotationWriter(Job& job, const ArrayInfo& info, const File& file, Index time)
      : writer(job, info, file, time), info_(info) {}

  void begin_region(Index z, Index label, const std::string& name) {
    z_ = z;
    properties_ = text(
        R"("objectType":"annotation","classification":{{"name":{},"color":[{}]}},"measurements":{{"label":{}}})",
        to_text(Json(name)), join(colour_of_label(info_, label)), label);
    writer.begin_feature(1);
    writer.begin_polygon();
  }

  void add_corner(Index y, Index x, bool begins_ring) {
    const Point corner = {z_, y, x};
    if (!begins_ring) return draw_to(corner);
    close_ring();
    writer.begin_ring();
    first_ = last_ = corner;
  }

  void end_region() {
    close_ring();
    writer.end_polygon();
    writer.end_feature(z_, properties_);
  }

  GeoJsonWriter writer;

 private:
  // Writes an edge but for its end. A nonlinear map turns it into a curve, which needs a point at
  // each pixel.
  void draw_to(const Point& corner) {
    const Index stride = info_.position.is_nonlinear() ? 1
                         : writer.is_curved()          ? kLongestChord
                                                       : kMaxDimension;
    while (last_ != corner) {
      const auto [z, y, x] = to_triple(last_);
      writer.add_vertex({z, y - 0.5, x - 0.5});
      // The points lie on a grid, so that adjacent polygons, which run opposite ways, share them.
      for (const int a : {kY, kX}) {
        last_[a] = std::clamp(corner[a], round_up(last_[a], stride) - stride,
                              round_up(last_[a] + 1, stride));
      }
    }
  }

  void close_ring() {
    if (!first_) return;
    draw_to(*std::exchange(first_, {}));
    writer.end_ring();
  }

  const ArrayInfo& info_;
  std::string properties_;
  Index z_ = 0;
  std::optional<Point> first_;  // The first corner of the current ring.
  Point last_{};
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
        annotations_(job, info, file, time) {
    job.budget().reserve(info.extent[kX] * Index{sizeof(int32_t)});
    annotations_.writer.plane_of(0);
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
      const Index plane = annotations_.writer.plane_of(z);
      if (plane < 0 || (z > 0 && plane == annotations_.writer.plane_of(z - 1))) continue;
      for (int c = 0; c < info_.colour_channels(); ++c) {
        scan_plane(z, c, band);
        tracer_.finish(
            {[](Index) {},
             [&](int32_t label) { annotations_.begin_region(z, label, name_of(label, c)); },
             [&](Index y, Index x, bool begins) { annotations_.add_corner(y, x, begins); },
             [&] { annotations_.end_region(); }},
            annotations_.writer.wants_rings_reversed());
      }
    }
    annotations_.writer.finish();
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
        for (auto run = labels.begin(); run != labels.end();) {
          const auto end =
              std::find_if(run, labels.end(), [&](int32_t own) { return own != *run; });
          if (*run != 0) tracer_.add_run(y, {run - labels.begin(), end - labels.begin()}, *run);
          run = end;
        }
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
  AnnotationWriter annotations_;
};

}  // namespace

std::unique_ptr<Sink> with_outlines(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info,
                                    const File& file, Index time) {
  return std::make_unique<OutlineSink>(std::move(sink), job, info, file, time);
}

}  // namespace tilewise
