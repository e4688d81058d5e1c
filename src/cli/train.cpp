#include "cli/results.hpp"
#include "commands/training.hpp"
#include "io/text/json.hpp"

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
  const CommandSettings& settings = invocation.settings;
  const TrainingOptions options = {settings.save.resume,
                                   settings.save.overwrite,
                                   [&](std::span<const EpochRecord> epochs, Index count) {
                                     console.print_line(describe_epoch(epochs, count));
                                   },
                                   invocation.group,
                                   settings.grid,
                                   [&](std::span<const std::string> classes) {
                                     console.print_line("Classes: " + join(classes, ", "));
                                   }};
  const TrainingResult result = train_from(invocation.operands[0], options, settings.resources);
  ProcessGroup& group = *invocation.group;
  const JointReport report(console, group, result.report);
  if (!console.wants_json()) {
    return console.print_line(text(
        "Wrote {} in {}{}. {}", result.model.string(), format_duration(console.seconds_elapsed()),
        group.size() > 1 ? ", with --grid " + result.grid.to_text() : "", report.describe_peak()));
  }
  const EpochRecord& last = result.epochs.back();
  Json validation = Json::object();
  for (const auto& [name, value] : last.validation) validation[name] = value;
  Json object = report.to_json(console);
  object.update({{"version", 1},
                 {"output", result.model.string()},
                 {"parameters", result.parameters},
                 {"classes", result.classes},
                 {"epochs", result.epochs.size()},
                 {"steps", last.step},
                 {"loss", last.loss},
                 {"validation", validation},
                 {"grid", result.grid.to_text()},
                 {"exchanged_halos", result.exchanged_halos},
                 {"activation_bytes", all_gather_values(group, result.activation_bytes)},
                 {"gradient_bytes_sent", all_gather_values(group, result.gradient_bytes_sent)},
                 {"cache_bytes", all_gather_values(group, result.cache_bytes)},
                 {"bytes_past_cache", all_gather_values(group, result.bytes_past_cache)}});
  console.print_json(to_text(object));
}

}  // namespace

Command train_command() {
  using enum Option::Topic;
  return {.name = "train",
          .summary = "Train a CNN on whole images, with exact gradients",
          .operands = {{"CONFIG", "A TOML file that names the model, the data and the optimiser"}},
          .topics = {restart, resources},
          .command_topics = {CommandTopic::grid},
          .examples =
              "  tilewise train slides.toml --memory 2G\n"
              "  tilewise train slides.toml --memory 2G --resume\n"
              "  mpirun -n 8 tilewise train cosmoflow.toml --grid 2x4x1x1",
          .run = run_train,
          .runs_on_all_ranks = true};
}

}  // namespace tilewise::cli
