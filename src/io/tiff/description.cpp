#include "io/tiff/description.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

namespace tilewise::tiff {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kOurStart = R"({"tilewise":)";

// Aperio's fields look like "|MPP = 0.4990". Some locales write the decimal point as a comma.
double aperio_spacing(std::string_view description) {
  constexpr std::string_view kKey = "|MPP = ";
  const size_t at = description.find(kKey);
  if (at == std::string::npos) return 0;
  std::string number(description.substr(at + kKey.size(), 32));
  std::ranges::replace(number, ',', '.');
  double spacing = 0;
  std::from_chars(number.data(), number.data() + number.size(), spacing);
  return std::isfinite(spacing) ? spacing : 0;
}

void apply_ours(std::string_view description, ArrayInfo& info) {
  const auto json = nlohmann::json::parse(description, nullptr, false);
  if (!json.is_object()) return;
  info.labels = json.contains("labels") && json["labels"] == true;
  if (!json.contains("background") || !json["background"].is_array()) return;
  const auto& values = json["background"];
  if (values.size() != 1 && std::ssize(values) != info.channels) return;
  for (const auto& value : values) {
    info.background.push_back(value.is_number() ? value.get<double>() : NAN);  // JSON has no NaN.
  }
}

}  // namespace

bool is_aperio(std::string_view description) { return description.starts_with("Aperio"); }

bool describes_hyperstack(std::string_view description) {
  const auto has = [&](std::string_view word) {
    return description.find(word) != std::string::npos;
  };
  return has("<OME") ||
         (description.starts_with("ImageJ") && (has("\nchannels=") || has("\nframes=")));
}

Index imagej_planes(std::string_view description) {
  constexpr std::string_view kKey = "\nimages=";
  const size_t at = description.starts_with("ImageJ") ? description.find(kKey) : std::string::npos;
  Index planes = 0;
  if (at != std::string::npos)
    std::from_chars(description.begin() + at + kKey.size(), description.end(), planes);
  return planes;
}

void apply_description(std::string_view description, ArrayInfo& info) {
  if (description.starts_with(kOurStart)) apply_ours(description, info);
  if (!is_aperio(description)) return;
  if (const double spacing = aperio_spacing(description); spacing > 0)
    info.spacing = {0, spacing, spacing};
  if (info.channels == 3 && info.dtype == DType::u8) info.background = {highest_of(DType::u8)};
}

std::string describe(const ArrayInfo& info) {
  return nlohmann::ordered_json{
      {"tilewise", kVersion}, {"background", info.background}, {"labels", info.labels}}
      .dump();
}

}  // namespace tilewise::tiff
