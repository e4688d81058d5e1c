#include "cli/results.hpp"

#include <nlohmann/json.hpp>

#include "api/state.hpp"
#include "base/error.hpp"
#include "io/location.hpp"
#include "io/read/channel_runs.hpp"
#include "io/report/reports.hpp"
#include "platform/machine.hpp"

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

Json json_of_run(const Console& console, const Image& image, const JointReport& report) {
  Json object = json_of(image);
  object.update(report.to_json(console));
  object.update({{"tiles_decoded", report.tiles_decoded},
                 {"tiles_encoded", report.tiles_encoded},
                 {"tiles_resumed", report.tiles_resumed},
                 {"strips", report.strips},
                 {"applied", Json::object()}});
  for (const auto& [name, value] : image.state().applied) object["applied"][name] = value;
  object["padded"] = image.state().padded.empty() ? Json() : Json(image.state().padded);
  return object;
}

// File names need not be UTF-8.
void print(Console& console, const Json& object) {
  console.print_json(object.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

std::string describe(const Image& image) {
  return text("{} {}", join(image.shape(), " x "), name_of(image.dtype()));
}

JointReport::JointReport(Console& console, ProcessGroup& group, const Report& own)
    : Report(own), ranks(group.size()) {
  peak_bytes = std::ranges::max(all_gather_values(group, peak_resident_bytes()));
  for (const auto most : {&Report::memory, &Report::device_memory, &Report::device_peak})
    this->*most = std::ranges::max(all_gather_values(group, own.*most));
  for (const auto counter : {&Report::tiles_decoded, &Report::tiles_encoded, &Report::tiles_resumed,
                             &Report::scratch_bytes, &Report::strips, &Report::objects}) {
    this->*counter = 0;
    for (const Index count : all_gather_values(group, own.*counter)) this->*counter += count;
  }
  for (const std::vector<std::string>& theirs : all_gather_values(group, own.warnings)) {
    for (const std::string& warning : theirs) {
      if (std::ranges::count(warnings, warning) == 0) console.warn(warnings.emplace_back(warning));
    }
  }
}

Json JointReport::to_json(const Console& console) const {
  return {{"seconds", console.seconds_elapsed()},
          {"peak_bytes", peak_bytes},
          {"memory_bytes", memory},
          {"device_peak_bytes", device_peak},
          {"device_memory_bytes", device_memory},
          {"ranks", ranks},
          {"threads", threads},
          {"scratch_bytes", scratch_bytes},
          {"warnings", warnings}};
}

std::string JointReport::describe_peak() const {
  return text("Peak memory{}: {} of {}.", ranks > 1 ? text(" of any of {} ranks", ranks) : "",
              format_bytes(peak_bytes), format_bytes(memory));
}

void print_scores(Console& console, ProcessGroup& group, const Image& image,
                  const Resources& resources) {
  constexpr int kMostShown = 10;
  const ArrayInfo& info = image.state().array()->info();
  if (info.rank == 0 && info.time.count > 1)
    throw UsageError("the input has {} time points, and the scores of one are printed",
                     info.time.count)
        .with_hint("choose it with {}", option("time"));
  if (info.rank > 0)
    throw UsageError("the result is {}", describe(image)).with_hint("name a file for it as OUT");
  Pixel pixel(info.pixel_bytes());
  const JointReport report(
      console, group,
      image.state().read({pixel.data(), info.dtype, info.shape()}, resources, group));
  std::vector<float> values(info.channels);
  convert_pixels(info.view(pixel.data(), info.box()),
                 View::dense(values.data(), DType::f32, info.channels, info.box()));
  if (console.wants_json()) {
    Json object = json_of_run(console, image, report);
    object["values"] = values;
    for (int c = 0; c < info.channels; ++c)
      object["names"].push_back(name_of_score(info, c, values[c]));
    return print(console, object);
  }
  std::vector<int> order = all_channels(info.channels);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int c) { return std::isnan(values[c]) ? -INFINITY : values[c]; });
  for (const int c : std::span(order).first(std::min(info.channels, kMostShown))) {
    const std::string channel = info.channels > 1 ? text("{}  ", c) : "";
    console.print_line(
        text("{}{}  {}", channel, digits_of_score(values[c]), name_of_score(info, c, values[c])));
  }
  if (info.channels > kMostShown)
    console.print_line(
        text("These are the largest of {}. Name a .csv or a .json for all.", info.channels));
}

void print_run(Console& console, ProcessGroup& group, const std::string& path, const Image& image,
               const Report& own) {
  const JointReport report(console, group, own);
  const bool counts = image.state().objects || report.objects > 0;
  if (!console.wants_json()) {
    if (counts)
      console.print_line(
          text("Found {} object{}.", report.objects, report.objects == 1 ? "" : "s"));
    const bool is_table = counts && has_extension(path, ".csv");
    return console.print_line(text("Wrote {} ({}) in {} s. {}", path,
                                   is_table ? "a row for each" : describe(image),
                                   fixed(console.seconds_elapsed(), 1), report.describe_peak()));
  }
  Json object = json_of_run(console, image, report);
  object["output"] = path;
  if (counts) object["objects"] = report.objects;
  print(console, object);
}

void print_detections(Console& console, const std::string& path, const Report& own) {
  const JointReport report(console, ProcessGroup::self(), own);
  if (!console.wants_json()) {
    return console.print_line(text("Wrote {} box{} to {} in {} s. {}", report.objects,
                                   report.objects == 1 ? "" : "es", path,
                                   fixed(console.seconds_elapsed(), 1), report.describe_peak()));
  }
  Json object = {{"version", kJsonVersion}, {"output", path}, {"objects", report.objects}};
  object.update(report.to_json(console));
  print(console, object);
}

}  // namespace tilewise::cli
