#include "objects/rows.hpp"

#include "io/metadata/colours.hpp"
#include "io/text/csv.hpp"
#include "io/text/json.hpp"

namespace tilewise::objects {
namespace {

// Twelve digits place a point to a millimetre in any map's coordinates.
void append_number(double value, std::string& line) {
  constexpr double kExactBelow = 1e15;
  if (value == std::floor(value) && std::abs(value) < kExactBelow) {
    line += fmt::format_int(static_cast<Index>(value)).c_str();
  } else {
    fmt::format_to(std::back_inserter(line), "{:.12g}", value);
  }
}

}  // namespace

std::string name_of_class(std::span<const std::string> names, Index label) {
  return label >= 0 && label < std::ssize(names) ? names[label] : "";
}

CsvTable::CsvTable(const File& file, const Columns& columns)
    : writer_(file), ending_(columns.unit.empty() ? "\n" : text(",{}\n", columns.unit)) {
  if (file.size() > 0) return;
  writer_.put("id,class");
  for (const std::string& name : columns.names)
    writer_.put("," + (name.find_first_of(",\";") == std::string::npos ? name : csv_field(name)));
  writer_.put(columns.unit.empty() ? "\n" : ",unit\n");
}

void CsvTable::add(const Row& row) {
  std::string line = text("{},", row.id);
  line += row.class_name.empty() ? text("{}", row.label) : csv_field(row.class_name);
  for (const double value : row.values) {
    line += ',';
    if (!std::isnan(value)) append_number(value, line);
  }
  writer_.put(line += ending_);
}

DetectionProperties::DetectionProperties(const Columns& columns) {
  for (const std::string& name : columns.names) keys_.push_back(text(",{}:", to_text(Json(name))));
}

std::string DetectionProperties::operator()(const Row& row) const {
  constexpr Index kStandInForZero = 7;  // Label 0 would be black.
  const std::string name = row.class_name.empty() ? text("class {}", row.label) : row.class_name;
  std::string members = text(
      R"("objectType":"detection","classification":{{"name":{},"color":[{}]}},"measurements":{{"id":{})",
      to_text(Json(name)), join(colour_of_label({}, row.label == 0 ? kStandInForZero : row.label)),
      row.id);
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (std::isfinite(row.values[i])) append_number(row.values[i], members += keys_[i]);
  }
  return members + '}';
}

}  // namespace tilewise::objects
