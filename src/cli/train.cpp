#include "api/training.hpp"
#include "cli/command.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "io/json.hpp"

namespace tilewise::cli {
namespace {

constexpr int kDecimals = 4;

std::string describe_epoch(std::span<const EpochRecord> epochs, Index count) {
  std::string line =
      text("Epoch {} of {}: loss {}", epochs.size(), count, fixed(epochs.back().loss, kDecimals));
  std::string_view before = "; validation ";
  for (const auto& [name, value] : epochs.back().validation)
    line += text("{}{} {}", std::exchange(before, ", "), name, fixed(value, kDecimals));
  return text("{} ({})", line, format_duration(epochs.back().seconds));
}

void run_train(const Invocation& invocation, Console& console) {
  const Settings& settings = invocation.settings;
  const TrainingOptions options = {settings.save.resume, settings.save.overwrite,
                                   [&](std::span<const EpochRecord> epochs, Index count) {
                                     console.say(describe_epoch(epochs, count));
                                   }};
  const TrainingResult result = train_from(invocation.operands[0], options, settings.resources);
  const Index peak = peak_resident_bytes();
  if (!console.wants_json()) {
    return console.say(text("Wrote {} in {}. Peak memory: {} of {}.", result.model.string(),
                            format_duration(console.seconds_elapsed()), format_bytes(peak),
                            format_bytes(result.report.memory)));
  }
  const EpochRecord& last = result.epochs.back();
  Json validation = Json::object();
  for (const auto& [name, value] : last.validation) validation[name] = value;
  console.print_json(to_text(Json{{"version", 1},
                                  {"output", result.model.string()},
                                  {"parameters", result.parameters},
                                  {"epochs", result.epochs.size()},
                                  {"steps", last.step},
                                  {"loss", last.loss},
                                  {"validation", validation},
                                  {"seconds", console.seconds_elapsed()},
                                  {"peak_bytes", peak},
                                  {"memory_bytes", result.report.memory},
                                  {"device_peak_bytes", result.report.device_peak},
                                  {"device_memory_bytes", result.report.device_memory},
                                  {"threads", result.report.threads},
                                  {"scratch_bytes", result.report.scratch_bytes},
                                  {"warnings", result.report.warnings}}));
}

}  // namespace

Command train_command() {
  using enum Option::Group;
  return {.name = "train",
          .summary = "Train a CNN on whole images, with exact gradients",
          .operands = {{"CONFIG", "A TOML file that names the model, the data and the optimiser"}},
          .groups = {restart, resources},
          .examples =
              "  tilewise train slides.toml --memory 2G\n"
              "  tilewise train slides.toml --memory 2G --resume",
          .run = run_train};
}

}  // namespace tilewise::cli
