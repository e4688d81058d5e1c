#include "api/plan/dry_run.hpp"
#include "base/error.hpp"
#include "cli/command.hpp"
#include "commands/commands.hpp"
#include "commands/training.hpp"
#include "io/location.hpp"
#include "io/text/json.hpp"

namespace tilewise::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string percent(double share) { return fixed(100 * share, 0) + "%"; }
std::string bytes(Index count) { return count > 0 ? format_bytes(count) : "-"; }
std::string sides(const Extent& extent, int rank) {
  return join(std::vector(extent.rbegin(), extent.rbegin() + rank), " x ");
}

// Such as "gemm", or "3 x 16 winograd-4-staged + 4 direct".
std::string describe_plan(std::span<const NetworkReport::Call> calls) {
  if (calls.size() == 1) return calls.front().algorithm;
  std::vector<std::string> parts;
  while (!calls.empty()) {
    const NetworkReport::Call& first = calls.front();
    const auto differs = [&](const NetworkReport::Call& call) {
      return call.algorithm != first.algorithm || call.rows != first.rows;
    };
    const auto count = std::ranges::find_if(calls, differs) - calls.begin();
    parts.push_back(
        text("{}{} {}", count > 1 ? text("{} x ", count) : "", first.rows, first.algorithm));
    calls = calls.subspan(count);
  }
  return join(parts, " + ");
}

std::string describe_plan(const ThreadSplit& split) {
  std::string words;
  if (split.producers > 0)
    words += text("{} decoding (queue of {}), ", split.producers, split.loads_ahead);
  if (split.consumers > 0)
    words += text("{} encoding (queue of {}), ", split.consumers, split.bands_behind);
  return words.empty() ? "all share the stages" : words + text("{} on layers", split.layers);
}

void print_network(Console& console, const NetworkReport& network) {
  constexpr size_t kLongestName = 36;
  for (size_t i = 0; i < network.passes.size(); ++i) {
    const NetworkReport::Pass& pass = network.passes[i];
    console.print_line(text("Pass {} of {}, {}. Strips: {}, of up to {}. Threads: {}.", i + 1,
                            network.passes.size(), format_seconds(pass.seconds), pass.strips,
                            sides(pass.strip, network.rank), describe_plan(pass.thread_split)));
    Table rows = {{"layer", "operation", "algorithm", "group", "step", "ring", "weights",
                   "workspace", "time"}};
    for (const NetworkReport::Layer& layer : pass.layers) {
      const std::string& name = layer.name;
      rows.push_back(
          {name.size() > kLongestName ? "..." + name.substr(name.size() + 3 - kLongestName) : name,
           layer.operation, describe_plan(layer.calls),
           layer.group > 0 ? text("{}", layer.group) : "-", text("{}", layer.step),
           bytes(layer.ring_bytes), bytes(layer.prepared_bytes), bytes(layer.workspace_bytes),
           format_seconds(layer.seconds)});
    }
    console.print_table(rows);
    console.print_line("");
  }
}

void print_estimate(Console& console, const Estimate& estimate) {
  Table rows;
  for (const NetworkReport& network : networks_of(estimate.plan)) {
    print_network(console, network);
    if (network.windows > 0) rows.push_back({"Windows", text("{}", network.windows)});
    if (network.streams > 1)
      rows.push_back({"Streams", text("{}, each of one window and one thread", network.streams)});
    rows.push_back({"Receptive field", sides(network.receptive_field, network.rank)});
    rows.push_back({"Recomputed", percent(network.recomputed_share) + " of the layers' time"});
    rows.push_back({"Timings", network.timings + (network.timings == "built-in"
                                                      ? "; `tilewise tune` measures this machine's"
                                                      : "")});
  }
  std::vector<std::string> stages(kStageNames.size());
  for (size_t i = 0; i < stages.size(); ++i)
    stages[i] = text("{} {}", kStageNames[i], format_seconds(estimate.stage_seconds[i]));
  rows.push_back({"Stages", join(stages, ", ")});
  rows.push_back({"GEMMs", percent(estimate.gemm_share()) + " of their time"});
  rows.push_back({"Time", text("{} on {} thread{}", format_seconds(estimate.seconds),
                               estimate.threads, estimate.threads > 1 ? "s" : "")});
  rows.push_back(
      {"Peak memory", text("{} of {}", bytes(estimate.peak_bytes), bytes(estimate.memory))});
  rows.push_back({"Smallest budget", text("--memory {}M", estimate.min_memory / kMiB)});
  rows.push_back(
      {"Disk", text("{} of scratch, and {} of output before compression",
                    format_bytes(estimate.plan.scratch_bytes), bytes(estimate.output_bytes))});
  console.print_table(rows);
}

Json json_of_steps(std::span<const StepEstimate> steps) {
  Json all = Json::array();
  for (const StepEstimate& step : steps) {
    Json& one = all.emplace_back(Json{{"ranks", step.grid.ranks()},
                                      {"grid", step.grid.to_text()},
                                      {"exchanges_halos", step.exchanges_halos},
                                      {"step_seconds", step.seconds()},
                                      {"epoch_seconds", step.epoch_seconds()},
                                      {"layer_seconds", step.layer_seconds},
                                      {"message_seconds", step.message_seconds()},
                                      {"peak_bytes", step.peak_bytes},
                                      {"extrapolated", step.is_extrapolated},
                                      {"asynchronous", nullptr}});
    if (const auto& asynchronous = step.asynchronous)
      one["asynchronous"] = {{"epoch_seconds", asynchronous->epoch_seconds},
                             {"mini_batch", asynchronous->mini_batch},
                             {"staleness", asynchronous->staleness}};
  }
  return all;
}

void print_steps(Console& console, std::span<const StepEstimate> steps) {
  Table rows = {{"ranks", "grid", "halos", "step", "messages", "epoch", "memory a rank", ""}};
  for (const StepEstimate& step : steps) {
    const char* halos = step.exchanges_halos ? "exchanged" : "recomputed";
    rows.push_back({text("{}", step.grid.ranks()), step.grid.to_text(),
                    step.grid.replica_size() > 1 ? halos : "-", format_seconds(step.seconds()),
                    format_seconds(step.message_seconds()), format_seconds(step.epoch_seconds()),
                    format_bytes(step.peak_bytes), step.is_extrapolated ? "extrapolated" : ""});
  }
  console.print_table(rows);
  console.print_line("");
}

void print_asynchronous(Console& console, std::span<const StepEstimate> steps) {
  for (const StepEstimate& step : steps) {
    if (!step.asynchronous) continue;
    console.print_line(text(
        "Asynchronous: an epoch takes {}, with a mean mini-batch of {} and a mean staleness of "
        "{}{}.",
        format_seconds(step.asynchronous->epoch_seconds), fixed(step.asynchronous->mini_batch, 1),
        fixed(step.asynchronous->staleness, 1), step.is_extrapolated ? " (extrapolated)" : ""));
  }
}

void plan_training(const Invocation& invocation, Console& console) {
  if (invocation.operands[1] != kNoOperand)
    throw UsageError(invocation.operands[1], "a config names its own data")
        .with_hint("leave this out");
  calibrate_once(invocation.settings.resources);
  const TrainingEstimate estimate = estimate_training(invocation.operands[0], invocation.settings);
  const Cluster& cluster = estimate.cluster;
  const StepEstimate& best = estimate.grids.front();
  if (console.wants_json()) {
    Json object = json_of_steps(estimate.grids).front();
    object.update({{"version", 1},
                   {"memory_bytes", best.memory},
                   {"cluster",
                    {{"latency", cluster.latency},
                     {"bandwidth", cluster.bandwidth},
                     {"ranks", cluster.ranks}}},
                   {"grids", json_of_steps(estimate.grids)},
                   {"scaling", json_of_steps(estimate.scaling)}});
    return console.print_json(to_text(object));
  }
  if (!estimate.scaling.empty()) print_steps(console, estimate.scaling);
  print_steps(console, estimate.grids);
  console.print_line(text("Best: --grid {}, at {} a step, in {} of {} a rank.", best.grid.to_text(),
                          format_seconds(best.seconds()), format_bytes(best.peak_bytes),
                          format_bytes(best.memory)));
  print_asynchronous(console, estimate.grids);
  console.print_line(text("Network: {} microseconds, and {} a second; {}.",
                          fixed(1e6 * cluster.latency, 1),
                          format_bytes(static_cast<Index>(cluster.bandwidth)),
                          cluster.ranks > 1 ? text("known to hold for {} ranks", cluster.ranks)
                                            : "not measured: run `tilewise tune` under MPI"));
}

void run_plan(const Invocation& invocation, Console& console) {
  const CommandSettings& settings = invocation.settings;
  if (has_extension(invocation.operands[0], ".toml")) return plan_training(invocation, console);
  if (settings.ranks || settings.grid || !settings.cluster.empty())
    throw UsageError("{}, {} and {} predict training", option("ranks"), option("grid"),
                     option("cluster"))
        .with_hint("name a CONFIG.toml in place of the model");
  if (invocation.operands[1] == kNoOperand)
    throw UsageError("IN is required").with_hint("see tilewise plan --help");
  calibrate_once(settings.resources);
  const Image result = inferred(invocation);
  const std::string& given = invocation.operands[2];
  const std::string usual = result.axes().starts_with('t') ? "result.zarr" : "result.npy";
  DryRun dry_run(result, given == kNoOperand ? usual : given, settings.save, settings.resources);
  const Estimate estimate = dry_run.estimate();
  if (!settings.plot.empty()) dry_run.plot(settings.plot, estimate);
  if (console.wants_json()) return console.print_json(json_of(estimate));
  print_estimate(console, estimate);
}

}  // namespace

Command plan_command() {
  using enum Option::Topic;
  return {.name = "plan",
          .summary = "Show how infer or train would run, and predict its time and memory",
          .operands =
              {{"MODEL", "An ONNX file, or a CONFIG.toml for train"},
               {"IN", kInputHelp, kNoOperand},
               {"OUT",
                "Tells the format, and is not written (default: .npy, or .zarr for a time series)",
                kNoOperand}},
          .topics = {input, geometry, steps, tissue, network, objects, output, restart, plot,
                     resources},
          .command_topics = {CommandTopic::ranks, CommandTopic::grid},
          .examples =
              "  tilewise plan unet.onnx slide.svs --memory 512M\n"
              "  tilewise plan unet.onnx slide.svs mask.tif --argmax --plot time.svg\n"
              "  tilewise plan cosmoflow.toml --ranks 64 --cluster cluster.toml --plot scaling.svg",
          .run = run_plan};
}

}  // namespace tilewise::cli
