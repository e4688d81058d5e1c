#include "cli/results.hpp"

#include <nlohmann/json.hpp>

#include "api/state.hpp"
#include "core/budget.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"

namespace tilewise::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

Json json_of(const Image& image) {
  const std::vector<double> mpp = image.mpp();
  return {{"version", kJsonVersion},
          {"shape", image.shape()},
          {"axes", image.axes()},
          {"dtype", name_of(image.dtype())},
          {"mpp", mpp.empty() ? Json() : Json(mpp)}};
}

// File names need not be UTF-8.
void print(Console& console, const Json& object) {
  console.print_json(object.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

std::string describe(const Image& image) {
  return text("{} {}", join(image.shape(), " x "), name_of(image.dtype()));
}

void print_info(Console& console, const std::string& path, const Image& image) {
  const std::vector<Image::Level> levels = image.levels();
  if (console.wants_json()) {
    Json object = json_of(image);
    object["format"] = image.format();
    for (const Image::Level& level : levels) {
      object["levels"].push_back({{"shape", level.shape}, {"downsample", level.downsample}});
    }
    return print(console, object);
  }
  const ArrayInfo& info = image.state().array()->info();
  console.say(path);
  console.say(text("  format   {}", image.format()));
  console.say(text("  shape    {} ({}), {}", describe(image), image.axes(),
                   format_bytes(info.box().volume() * info.pixel_bytes())));
  console.say(text("  spacing  {}", image.mpp().empty() ? "unknown"
                                                        : join(image.mpp(), " x ") +
                                                              " micrometres per pixel (x first)"));
  for (size_t i = 0; i < levels.size(); ++i) {
    console.say(text("  level {}  {}, downsample {}", i, join(levels[i].shape, " x "),
                     levels[i].downsample));
  }
}

void print_run(Console& console, const std::string& path, const Image& image,
               const Report& report) {
  const double seconds = console.seconds_elapsed();
  const Index peak = peak_resident_bytes();
  if (!console.wants_json()) {
    return console.say(text("Wrote {} ({}) in {} s. Peak memory: {} of {}.", path, describe(image),
                            fixed(seconds, 1), format_bytes(peak), format_bytes(report.memory)));
  }
  Json object = json_of(image);
  object.update({{"output", path},
                 {"seconds", seconds},
                 {"peak_bytes", peak},
                 {"memory_bytes", report.memory},
                 {"threads", report.threads},
                 {"tiles_decoded", report.tiles_decoded},
                 {"tiles_encoded", report.tiles_encoded},
                 {"scratch_bytes", report.scratch_bytes},
                 {"strips", report.strips},
                 {"applied", Json::object()},
                 {"warnings", report.warnings}});
  for (const auto& [name, value] : image.state().applied) object["applied"][name] = value;
  print(console, object);
}

}  // namespace tilewise::cli
