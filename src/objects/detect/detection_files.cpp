#include "objects/detect/detection_files.hpp"

#include <numbers>
#include <set>

#include "base/error.hpp"
#include "io/location.hpp"
#include "io/text/json.hpp"

namespace tilewise::objects {
namespace {

// The array's coordinates count from the centre of its first pixel.
std::array<Triple, 4> vertices_of(const Detection& box) {
  std::array<Triple, 4> corners = box.corners();
  for (Triple& corner : corners) corner = {0, corner[kY] - 0.5, corner[kX] - 0.5};
  return corners;
}

// Returns the least x and y, and then the largest.
std::array<double, 4> bounds_of(const std::array<Triple, 4>& corners) {
  const auto [left, right] =
      std::ranges::minmax(corners, {}, [](const Triple& p) { return p[kX]; });
  const auto [top, bottom] =
      std::ranges::minmax(corners, {}, [](const Triple& p) { return p[kY]; });
  return {left[kX], top[kY], right[kX], bottom[kY]};
}

double distance(const Triple& a, const Triple& b) {
  return std::hypot(a[kY] - b[kY], a[kX] - b[kX]);
}

bool turns_boxes(const VectorCoordinates& coordinates) {
  const Triple far = to_triple(coordinates.info().extent);
  std::array<Triple, 3> corners = {{{0, 0, 0}, {0, 0, far[kX]}, {0, far[kY], 0}}};
  coordinates(corners);
  return corners[1][kY] != corners[0][kY] || corners[2][kX] != corners[0][kX];
}

class CsvDetections final : public DetectionFile {
 public:
  CsvDetections(const File& file, const DetectionRows& rows) : table_(file, rows.columns()) {}

  void add(const Detection& /*box*/, const Row& row) override { table_.add(row); }
  void finish() override { table_.finish(); }

 private:
  CsvTable table_;
};

class GeoJsonDetections final : public DetectionFile {
 public:
  GeoJsonDetections(Job& job, const File& file, const DetectionRows& rows)
      : writer_(job, rows.coordinates(), file, 0), properties_(rows.columns()) {}

  void add(const Detection& box, const Row& row) override {
    std::array<Triple, 4> vertices = vertices_of(box);
    if (writer_.wants_rings_reversed()) std::ranges::reverse(vertices);
    writer_.begin_feature(1);
    writer_.begin_polygon();
    writer_.begin_ring();
    for (const Triple& vertex : vertices) writer_.add_vertex(vertex);
    writer_.end_ring();
    writer_.end_polygon();
    writer_.end_feature(0, properties_(row));
  }
  void finish() override { writer_.finish(); }

 private:
  GeoJsonWriter writer_;
  DetectionProperties properties_;
};

// A COCO data set of one image. A box's corners are its segmentation, which keeps its orientation.
class CocoDetections final : public DetectionFile {
 public:
  CocoDetections(const File& file, const DetectionRows& rows, const ArrayInfo& source)
      : writer_(file), rows_(rows) {
    const std::string name =
        source.sources.empty() ? "" : source.sources.front().filename().string();
    writer_.put(text(
        R"({{"info":{{"version":"1"}},"images":[{{"id":1,"file_name":{},"width":{},"height":{}}}],"annotations":[)",
        to_text(Json(name)), source.extent[kX], source.extent[kY]));
    for (int c = 0; c < std::ssize(rows.class_names()); ++c) labels_.insert(c);
  }

  void add(const Detection& box, const Row& row) override {
    std::array<Triple, 4> corners = vertices_of(box);
    rows_.coordinates()(corners);
    const auto [left, top, right, bottom] = bounds_of(corners);
    std::vector<double> polygon;
    for (const Triple& corner : corners) polygon.insert(polygon.end(), {corner[kX], corner[kY]});
    labels_.insert(row.label);
    writer_.put(row.id > 1 ? ",\n" : "\n");
    writer_.put(text(
        R"({{"id":{},"image_id":1,"category_id":{},"score":{},"bbox":[{}],"area":{},"segmentation":[[{}]],"iscrowd":0}})",
        row.id, row.label, box.score, join(std::array{left, top, right - left, bottom - top}),
        distance(corners[0], corners[1]) * distance(corners[1], corners[2]), join(polygon)));
  }

  void finish() override {
    Json categories = Json::array();
    for (const std::int32_t label : labels_) {
      const std::string name = name_of_class(rows_.class_names(), label);
      categories.push_back(
          {{"id", label}, {"name", name.empty() ? text("class {}", label) : name}});
    }
    writer_.put(text("\n],\"categories\":{}}}\n", to_text(categories)));
    writer_.flush();
  }

 private:
  TextWriter writer_;
  const DetectionRows& rows_;
  std::set<std::int32_t> labels_;
};

}  // namespace

DetectionRows::DetectionRows(VectorCoordinates coordinates, std::vector<std::string> class_names,
                             bool are_oriented)
    : coordinates_(std::move(coordinates)),
      class_names_(std::move(class_names)),
      are_oriented_(are_oriented || turns_boxes(coordinates_)),
      columns_{{"score", "centre_x", "centre_y", "box_min_x", "box_min_y", "box_max_x", "box_max_y",
                "width", "height"}} {
  if (are_oriented_) columns_.names.emplace_back("angle");
}

Row DetectionRows::next(const Detection& box) {
  std::array<Triple, 4> corners = vertices_of(box);
  coordinates_(corners);
  const auto [left, top, right, bottom] = bounds_of(corners);
  const auto [first, second, third, fourth] = corners;
  Row row = {++count_,
             box.label,
             name_of_class(class_names_, box.label),
             {rounded_score(box.score), (left + right) / 2, (top + bottom) / 2, left, top, right,
              bottom, distance(first, second), distance(second, third)}};
  if (are_oriented_)
    row.values.push_back(std::atan2(second[kY] - first[kY], second[kX] - first[kX]) * 180 /
                         std::numbers::pi);
  return row;
}

DetectionFormat detection_format(const std::filesystem::path& path) {
  if (has_extension(path, ".geojson")) return DetectionFormat::geojson;
  if (has_extension(path, ".csv")) return DetectionFormat::csv;
  if (has_extension(path, ".json")) return DetectionFormat::coco;
  throw UsageError(path.string(), "cannot write detections in this format")
      .with_hint("end the name in .geojson, .csv, or .json for COCO");
}

std::unique_ptr<DetectionFile> open_detection_file(Job& job, DetectionFormat format,
                                                   const File& file, const DetectionRows& rows,
                                                   const ArrayInfo& source) {
  if (format == DetectionFormat::geojson)
    return std::make_unique<GeoJsonDetections>(job, file, rows);
  job.budget().reserve(2 * TextWriter::kBufferBytes);
  if (format == DetectionFormat::csv) return std::make_unique<CsvDetections>(file, rows);
  return std::make_unique<CocoDetections>(file, rows, source);
}

}  // namespace tilewise::objects
