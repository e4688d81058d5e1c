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
  const Storage storage = image.storage();
  const ArrayInfo& info = image.state().array()->info();
  if (console.wants_json()) {
    Json object = json_of(image);
    object.update({{"format", storage.format},
                   {"codec", storage.codec},
                   {"tile", storage.tile.empty() ? Json() : Json(storage.tile)},
                   {"channel_names", info.channel_names},
                   {"alpha", info.alpha != Alpha::none},
                   {"series", storage.series},
                   {"time_points", storage.time_points}});
    for (const Image::Level& level : levels) {
      object["levels"].push_back({{"shape", level.shape}, {"downsample", level.downsample}});
    }
    return print(console, object);
  }
  const auto row = [&](std::string label, const std::string& value) {
    constexpr size_t kLabelWidth = 10;
    label.resize(kLabelWidth, ' ');
    if (!value.empty()) console.say("  " + label + value);
  };
  console.say(path);
  row("format", storage.format);
  row("shape", text("{} ({}), {}", describe(image), image.axes(),
                    format_bytes(info.box().volume() * info.pixel_bytes())));
  row("spacing", image.mpp().empty()
                     ? "unknown"
                     : join(image.mpp(), " x ") + " micrometres per pixel (x first)");
  row("tiles", storage.tile.empty() ? "none" : join(storage.tile, " x "));
  row("codec", storage.codec);
  row("channels", join(info.channel_names, ", "));
  row("alpha", info.alpha != Alpha::none ? "the last channel" : "");
  row("classes", join(info.class_names, ", "));
  if (storage.series > 1) row("series", text("{}; choose with --series", storage.series));
  if (storage.time_points > 1) row("times", text("{}; choose with --time", storage.time_points));
  for (size_t i = 0; i < levels.size(); ++i)
    row(text("level {}", i),
        text("{}, downsample {}", join(levels[i].shape, " x "), levels[i].downsample));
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
                 {"tiles_resumed", report.tiles_resumed},
                 {"scratch_bytes", report.scratch_bytes},
                 {"strips", report.strips},
                 {"applied", Json::object()},
                 {"warnings", report.warnings}});
  for (const auto& [name, value] : image.state().applied) object["applied"][name] = value;
  print(console, object);
}

}  // namespace tilewise::cli
