#pragma once

#include "io/outlines/geojson_writer.hpp"
#include "objects/detect/detection.hpp"
#include "objects/rows.hpp"

namespace tilewise::objects {

/// Numbers detections, and places them in the coordinates of an output.
class DetectionRows {
 public:
  DetectionRows(VectorCoordinates coordinates, std::vector<std::string> class_names,
                bool are_oriented);

  const VectorCoordinates& coordinates() const { return coordinates_; }
  const std::vector<std::string>& class_names() const { return class_names_; }
  const Columns& columns() const { return columns_; }
  Row next(const Detection& box);

 private:
  VectorCoordinates coordinates_;
  std::vector<std::string> class_names_;
  bool are_oriented_;
  Columns columns_;
  Index count_ = 0;
};

class DetectionFile {
 public:
  virtual ~DetectionFile() = default;
  virtual void add(const Detection& box, const Row& row) = 0;
  virtual void finish() = 0;
};

enum class DetectionFormat { geojson, csv, coco };

/// Chooses by the extension, and fails if that is no format's.
DetectionFormat detection_format(const std::filesystem::path& path);

/// Claims its memory from the job. COCO names the image `source`. The arguments must outlive it.
std::unique_ptr<DetectionFile> open_detection_file(Job& job, DetectionFormat format,
                                                   const File& file, const DetectionRows& rows,
                                                   const ArrayInfo& source);

}  // namespace tilewise::objects
