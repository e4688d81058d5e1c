#include "api/model/package.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "memory/budget.hpp"
#include "tilewise/model.hpp"

#include <nlohmann/json.hpp>

namespace tilewise::cli {
namespace {

using Facts = nlohmann::ordered_json;

// The items of a list, or the one value. Empty for null.
std::string listed(const Facts& value, std::string_view separator = ", ") {
  std::vector<std::string> words;
  for (const Facts& item : value)
    words.push_back(item.is_string()         ? item.get<std::string>()
                    : item.is_number_float() ? text("{}", item.get<double>())
                                             : item.dump());
  return join(words, separator);
}

std::string spacing_of(const Facts& facts) {
  if (facts["mpp"].is_null()) return "unknown";
  const std::string unit =
      facts["unit"].is_null() ? "micrometer" : facts["unit"].get<std::string>();
  const double usual = micrometres_in(facts["space"] == "map" ? "meter" : "micrometer");
  const double size =
      !facts["unit"].is_null() && micrometres_in(unit) > 0 ? micrometres_in(unit) : usual;
  std::vector<double> lengths = facts["mpp"];
  for (double& length : lengths) length /= size;
  return text("{} {} per pixel (x first)", join(lengths, " x "), length_unit(size)->symbol);
}

std::string crs_in_words(const Facts& facts) {
  const std::string id = listed(facts["crs"]);
  const std::string name = listed(facts["crs_name"]);
  return id.empty() || name.empty() ? id + name : text("{} ({})", id, name);
}

std::string bounds_in_words(const Facts& facts) {
  if (facts["unit"].is_null() && facts["space"] == "stage") return "";
  std::vector<std::string> sides;
  for (const Facts& side : facts["bounds"])
    sides.push_back(text("{} {}", "xyz"[sides.size()], listed(side, " to ")));
  return join(sides, ", ") + (facts["unit"].is_null() ? "" : text(" ({})", listed(facts["unit"])));
}

void print_row(Console& console, std::string label, const std::string& value) {
  constexpr size_t kLabelWidth = 14;
  label.resize(kLabelWidth, ' ');
  if (!value.empty()) console.print_line("  " + label + value);
}

void print_model(Console& console, const Facts& facts) {
  const auto rows = [&](const Facts& of, std::initializer_list<const char*> keys) {
    for (const char* key : keys) print_row(console, text("  {}", key), listed(of[key]));
  };
  for (const char* key : {"opset", "orientation", "mpp", "scale"})
    print_row(console, key, listed(facts[key]));
  const std::string reason = listed(facts["window_reason"]);
  print_row(console, "window",
            facts["window"].is_null()
                ? "the whole image"
                : listed(facts["window"], " x ") + (reason.empty() ? "" : ", as " + reason));
  for (const char* key : {"overlap", "blend"}) print_row(console, key, listed(facts[key]));
  for (Facts input : facts["inputs"]) {
    for (Facts& side : input["shape"]) side = side.is_null() ? Facts("?") : side;
    if (input["normalize"].is_null()) input["normalize"] = "not stated";
    print_row(console, "input",
              text("{} ({})", listed(input["name"]), listed(input["shape"], " x ")));
    rows(input, {"axes", "dtype", "preprocess", "normalize", "mean", "std", "problem"});
  }
  for (const Facts& output : facts["outputs"]) {
    print_row(console, "output", listed(output["name"]));
    rows(output, {"postprocess", "classes", "problem"});
  }
}

void print_facts(Console& console, const Facts& facts, Index sample_bytes) {
  const auto row = [&](std::string label, const std::string& value) {
    print_row(console, std::move(label), value);
  };
  const std::vector<Index> shape = facts["shape"];
  const Index bytes = std::reduce(shape.begin(), shape.end(), sample_bytes, std::multiplies{});
  row("format", facts["format"]);
  row("shape", text("{} {} ({}), {}", join(shape, " x "), listed(facts["dtype"]),
                    listed(facts["axes"]), format_bytes(bytes)));
  if (!facts["axes_choices"].is_null())
    row("axes", listed(facts["axes_choices"], " or ") + "; choose with --axes");
  const std::string step =
      facts["time_step"].is_null()
          ? ""
          : text(", with a step of {} {}", listed(facts["time_step"]), listed(facts["time_unit"]));
  if (facts["time_points"] > 1) row("time points", listed(facts["time_points"]) + step);
  row("spacing", spacing_of(facts));
  row("crs", crs_in_words(facts));
  row("gcps", facts["gcps"] > 0 ? listed(facts["gcps"]) : "");
  row("rpc", facts["rpc"] == true ? "yes" : "");
  row("orientation", listed(facts["orientation"]));
  row("bounds", bounds_in_words(facts));
  row("tiles", facts["tile"].is_null() ? "none" : listed(facts["tile"], " x "));
  row("codec", facts["codec"]);
  row("channels", listed(facts["channel_names"]));
  row("colours", listed(facts["channel_colours"]));
  for (const char* key : {"scales", "offsets", "units"}) row(key, listed(facts[key]));
  row("alpha", facts["alpha"] == true ? "the last channel" : "");
  row("mask", facts["mask"] == true ? "one for all channels" : "");
  row("no-data", listed(facts["no_data"]));
  row("labels", facts["labels"] == true ? "yes" : "");
  row("classes", listed(facts["classes"]));
  if (facts["series"] > 1) row("series", listed(facts["series"]) + "; choose with --series");
  Index number = 0;
  for (const Facts& level : facts["levels"])
    row(text("level {}", number++),
        text("{}, downsample {}", listed(level["shape"], " x "), listed(level["downsample"])));
}

void run_info(const Invocation& invocation, Console& console) {
  const std::string& path = invocation.operands[0];
  if (ModelPackage::is_named(path)) {
    const std::string facts = Model::load(path).info();
    if (console.wants_json()) return console.print_json(facts);
    console.print_line(path);
    return print_model(console, Facts::parse(facts));
  }
  OpenOptions options = invocation.settings.open;
  options.series = options.series.value_or(0);
  const Image image = Image::open(path, options);
  if (console.wants_json()) return console.print_json(image.info());
  console.print_line(path);
  print_facts(console, Facts::parse(image.info()), size_of(image.dtype()));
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
