#include "base/error.hpp"
#include "cli/command.hpp"
#include "commands/commands.hpp"
#include "cost/timing_cache.hpp"
#include "io/text/json.hpp"
#include "platform/machine.hpp"
#include "train/distributed/cluster.hpp"

namespace tilewise::cli {
namespace {

void run_tune(const Invocation& invocation, Console& console) {
  const bool has_model = invocation.operands[0] != kNoOperand;
  if (has_model && invocation.operands[1] == kNoOperand)
    throw UsageError("IN is missing: layers are timed for an image's size")
        .with_hint("name one after the model");
  ProcessGroup& group = *invocation.group;
  const Resources& resources = invocation.settings.resources;
  const Index count =
      group.is_root()
          ? tune_machine(has_model ? std::optional(inferred(invocation)) : std::nullopt, resources)
          : 0;
  const std::optional<Cluster> cluster =
      group.size() > 1 ? std::optional(Cluster::measure(group, resources)) : std::nullopt;
  const double seconds = console.seconds_elapsed();
  if (console.wants_json()) {
    Json object = {{"version", 1},
                   {"new_timings", count},
                   {"seconds", seconds},
                   {"peak_bytes", peak_resident_bytes()}};
    if (cluster) {
      object["cluster"] = {{"ranks", cluster->ranks},
                           {"latency", cluster->latency},
                           {"bandwidth", cluster->bandwidth},
                           {"crowding", cluster->contention},
                           {"device_rate", cluster->device_rate.value_or(0)}};
    }
    return console.print_json(to_text(object));
  }
  // Among ranks, what is printed is a file for --cluster.
  console.print_line(text("{}{} in {} s. Runs will plan from {}.", cluster ? "# " : "",
                          has_model ? text("Made {} new timings", count) : "Calibrated",
                          fixed(seconds, 1), TimingCache::root().string()));
  if (!cluster) return;
  for (const std::string& line : cluster->to_lines()) console.print_line(line);
}

}  // namespace

Command tune_command() {
  using enum Option::Topic;
  return {
      .name = "tune",
      .summary = "Measure this machine, or a model's layers on it, for faster plans",
      .operands = {{"MODEL", "An ONNX file. With none, only the machine is calibrated", kNoOperand},
                   {"IN", "An input like those that it will get", kNoOperand}},
      .topics = {input, geometry, steps, tissue, network, resources},
      .examples =
          "  tilewise tune\n"
          "  tilewise tune unet.onnx slide.svs --memory 512M\n"
          "  tilewise tune resnet.onnx slide.svs --window 224 --policy all\n"
          "  mpirun -n 8 tilewise tune > cluster.toml",
      .run = run_tune,
      .runs_on_all_ranks = true};
}

}  // namespace tilewise::cli
