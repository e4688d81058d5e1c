#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "api/model/package.hpp"
#include "base/bytes.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/command.hpp"
#include "tilewise/model.hpp"

namespace tilewise::cli {
namespace {

using InfoJson = nlohmann::ordered_json;

// Joins the items of a list, or formats a single value. Null gives an empty string.
std::string listed(const InfoJson& value, std::string_view separator = ", ") {
  std::vector<std::string> words;
  for (const InfoJson& item : value)
    words.push_back(item.is_string()         ? item.get<std::string>()
                    : item.is_number_float() ? text("{}", item.get<double>())
                                             : item.dump());
  return join(words, separator);
}

std::string spacing_of(const InfoJson& info) {
  if (info["mpp"].is_null()) return "unknown";
  const std::string unit = info["unit"].is_null() ? "micrometer" : info["unit"].get<std::string>();
  const double usual = micrometres_in(listed(info["space"]) == "map" ? "meter" : "micrometer");
  const double size =
      !info["unit"].is_null() && micrometres_in(unit) > 0 ? micrometres_in(unit) : usual;
  std::vector<double> lengths = info["mpp"];
  for (double& length : lengths) length /= size;
  return text("{} {} per pixel (x first)", join(lengths, " x "), length_unit(size)->symbol);
}

std::string crs_in_words(const InfoJson& info) {
  const std::string id = listed(info["crs"]);
  const std::string name = listed(info["crs_name"]);
  return id.empty() || name.empty() ? id + name : text("{} ({})", id, name);
}

std::string bounds_in_words(const InfoJson& info) {
  if (info["unit"].is_null() && listed(info["space"]) == "stage") return "";
  std::vector<std::string> sides;
  for (const InfoJson& side : info["bounds"])
    sides.push_back(text("{} {}", "xyz"[sides.size()], listed(side, " to ")));
  return join(sides, ", ") + (info["unit"].is_null() ? "" : text(" ({})", listed(info["unit"])));
}

void print_row(Console& console, std::string label, const std::string& value) {
  constexpr size_t kLabelWidth = 14;
  label.resize(kLabelWidth, ' ');
  if (!value.empty()) console.print_line("  " + label + value);
}

void print_model(Console& console, const InfoJson& info) {
  const auto rows = [&](const InfoJson& of, std::initializer_list<const char*> keys) {
    for (const char* key : keys) print_row(console, text("  {}", key), listed(of[key]));
  };
  for (const char* key : {"opset", "orientation", "mpp", "scale"})
    print_row(console, key, listed(info[key]));
  const std::string reason = listed(info["window_reason"]);
  print_row(console, "window",
            info["window"].is_null()
                ? "the whole image"
                : listed(info["window"], " x ") + (reason.empty() ? "" : ", as " + reason));
  for (const char* key : {"overlap", "blend", "objects"})
    print_row(console, key, listed(info[key]));
  for (InfoJson input : info["inputs"]) {
    for (InfoJson& side : input["shape"]) side = side.is_null() ? InfoJson("?") : side;
    if (input["normalize"].is_null()) input["normalize"] = "not stated";
    print_row(console, "input",
              text("{} ({})", listed(input["name"]), listed(input["shape"], " x ")));
    rows(input, {"axes", "dtype", "preprocess", "normalize", "mean", "std", "problem"});
  }
  for (const InfoJson& output : info["outputs"]) {
    print_row(console, "output", listed(output["name"]));
    rows(output, {"postprocess", "classes", "problem"});
  }
}

void print_image(Console& console, const InfoJson& info, Index sample_bytes) {
  const auto row = std::bind_front(print_row, std::ref(console));
  const std::vector<Index> shape = info["shape"];
  const Index bytes = std::reduce(shape.begin(), shape.end(), sample_bytes, std::multiplies{});
  row("format", info["format"]);
  row("shape", text("{} {} ({}), {}", join(shape, " x "), listed(info["dtype"]),
                    listed(info["axes"]), format_bytes(bytes)));
  if (!info["axes_choices"].is_null())
    row("axes", listed(info["axes_choices"], " or ") + "; choose with --axes");
  const std::string step =
      info["time_step"].is_null()
          ? ""
          : text(", with a step of {} {}", listed(info["time_step"]), listed(info["time_unit"]));
  if (info["time_points"] > 1) row("time points", listed(info["time_points"]) + step);
  row("spacing", spacing_of(info));
  row("crs", crs_in_words(info));
  row("gcps", info["gcps"] > 0 ? listed(info["gcps"]) : "");
  row("rpc", info["rpc"] == true ? "yes" : "");
  row("orientation", listed(info["orientation"]));
  row("bounds", bounds_in_words(info));
  row("tiles", info["tile"].is_null() ? "none" : listed(info["tile"], " x "));
  row("codec", info["codec"]);
  row("channels", listed(info["channel_names"]));
  row("colours", listed(info["channel_colours"]));
  for (const char* key : {"scales", "offsets", "units"}) row(key, listed(info[key]));
  row("alpha", info["alpha"] == true ? "the last channel" : "");
  row("mask", info["mask"] == true ? "one for all channels" : "");
  row("no-data", listed(info["no_data"]));
  row("labels", info["labels"] == true ? "yes" : "");
  row("classes", listed(info["classes"]));
  if (info["series"] > 1) row("series", listed(info["series"]) + "; choose with --series");
  Index number = 0;
  for (const InfoJson& level : info["levels"])
    row(text("level {}", number++),
        text("{}, downsample {}", listed(level["shape"], " x "), listed(level["downsample"])));
}

void run_info(const Invocation& invocation, Console& console) {
  const std::string& path = invocation.operands[0];
  if (ModelPackage::is_model_path(path)) {
    const std::string info = Model::load(path).info();
    if (console.wants_json()) return console.print_json(info);
    console.print_line(path);
    return print_model(console, InfoJson::parse(info));
  }
  OpenOptions options = invocation.settings.open;
  options.series = options.series.value_or(0);
  const Image image = Image::open(path, options);
  if (console.wants_json()) return console.print_json(image.info());
  console.print_line(path);
  print_image(console, InfoJson::parse(image.info()), size_of(image.dtype()));
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .summary =
              "Show an image's axes, position, channels, no-data value, levels and codec, or a "
              "model's description",
          .operands = {{"IN", std::string(kInputHelp) + ". Or a model"}},
          .topics = {Option::Topic::input, Option::Topic::resources},
          .examples =
              "  tilewise info slide.svs\n"
              "  tilewise info cells.h5:/raw\n"
              "  tilewise info volume.npy --axes zyx --json",
          .run = run_info};
}

}  // namespace tilewise::cli
