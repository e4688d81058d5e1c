#include "commands/compare.hpp"

#include "cli/results.hpp"
#include "io/text/json.hpp"

namespace tilewise::cli {
namespace {

void print_ways(Console& console, const Comparison& comparison) {
  console.print_line(text("On the sample --crop {}:", join(comparison.crop)));
  std::vector<std::vector<std::string>> rows = {
      {"flags", "time", "speed", "error", "labels changed"}};
  for (const Comparison::Way& way : comparison.ways) {
    if (!way.refusal.empty()) continue;
    rows.push_back({way.flags.empty() ? "none (exact)" : way.flags, format_seconds(way.seconds),
                    fixed(comparison.ways.front().seconds / way.seconds, 2),
                    way.error ? fmt::format("{:.1e}", *way.error) : "-",
                    fmt::format("{:.3g}%", 100 * way.changed_share)});
  }
  console.print_table(rows);
  for (const Comparison::Way& way : comparison.ways) {
    if (!way.refusal.empty())
      console.print_line(text("Not run with {}: {}", way.flags, way.refusal));
  }
}

void run_compare(const Invocation& invocation, Console& console) {
  const Comparison comparison =
      compare(Model::load(invocation.operands[0]), invocation.operands[1], invocation.settings);
  const JointReport report(console, ProcessGroup::self(), comparison.report);
  if (!console.wants_json()) return print_ways(console, comparison);
  Json object = {{"version", 1}, {"crop", comparison.crop}, {"ways", Json::array()}};
  for (const Comparison::Way& way : comparison.ways) {
    const bool ran = way.refusal.empty();
    object["ways"].push_back({{"flags", way.flags},
                              {"seconds", ran ? Json(way.seconds) : Json()},
                              {"error", way.error ? Json(*way.error) : Json()},
                              {"changed_share", ran ? Json(way.changed_share) : Json()},
                              {"refusal", ran ? Json() : Json(way.refusal)}});
  }
  object.update(report.to_json(console));
  console.print_json(to_text(object));
}

}  // namespace

Command compare_command() {
  using enum Option::Topic;
  return {
      .name = "compare",
      .summary = "Run a sample exactly and in each cheaper way, and show their times and errors",
      .operands = {{"MODEL", "An ONNX file, or a bioimage.io zip, folder or YAML"},
                   {"IN", kInputHelp}},
      .topics = {input, geometry, steps, resources},
      .options = {"normalize", "mean", "std", "activation", "threshold", "output", "input",
                  "planes", "window", "overlap", "blend", "orientation", "model-axes"},
      .examples =
          "  tilewise compare unet.onnx slide.svs --normalize unit\n"
          "  tilewise compare unet.onnx slide.svs --crop 40000,20000,4096,4096 --window 256",
      .run = run_compare};
}

}  // namespace tilewise::cli
