#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "io/text/text_writer.hpp"

// A table with a row for each object or detection.

namespace tilewise::objects {

/// The columns besides `id` and `class`.
struct Columns {
  std::vector<std::string> names;
  std::string unit;  ///< That of lengths, such as "um". It is empty if no column is a length.
};

struct Row {
  Index id = 0;
  std::int32_t label = 0;      ///< The number of its class.
  std::string class_name;      ///< Empty if the class has none.
  std::vector<double> values;  ///< One for each column. NaN stands for no value.
};
using RowVisitor = std::function<void(const Row&)>;

/// Keeps the six decimals of a score that float32 and its sums hold.
inline double rounded_score(float score) { return std::round(score * 1e6) / 1e6; }

/// Returns the name of a class, or an empty string.
std::string name_of_class(std::span<const std::string> names, Index label);

/// Writes rows as CSV, after any that the file has.
class CsvTable {
 public:
  CsvTable(const File& file, const Columns& columns);

  void add(const Row& row);
  void finish() { writer_.flush(); }

 private:
  TextWriter writer_;
  std::string ending_;
};

/// Writes the members of a GeoJSON feature's properties, as those of one of QuPath's detections.
class DetectionProperties {
 public:
  explicit DetectionProperties(const Columns& columns);

  std::string operator()(const Row& row) const;

 private:
  std::vector<std::string> keys_;  // As JSON.
};

}  // namespace tilewise::objects
