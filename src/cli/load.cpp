#include "cli/command.hpp"
#include "io/report/chart.hpp"
#include "io/text/json.hpp"
#include "serve/load/generator.hpp"

namespace tilewise::cli {
namespace {

using serve::LoadTrial;

std::string milliseconds(double seconds) {
  return fixed(seconds * 1000, seconds < 0.01 ? 2 : seconds < 0.1 ? 1 : 0) + " ms";
}

std::array<Chart, 2> load_charts(const std::string& model, std::span<const LoadTrial> trials) {
  const auto count = [](double value) { return text("{}", value); };
  std::array charts = {
      Chart{model + ": answers a second", "Clients", count, count, {{}}},
      Chart{model + ": latency", "Clients", count, milliseconds, {{"p50"}, {"p99", {}, 1}}}};
  for (const LoadTrial& trial : trials) {
    if (trial.per_second == 0) continue;
    const double clients = trial.clients;
    charts[0].lines[0].points.push_back({clients, trial.per_second});
    charts[1].lines[0].points.push_back({clients, trial.median});
    charts[1].lines[1].points.push_back({clients, trial.p99});
  }
  return charts;
}

void print_trials(Console& console, std::span<const std::string> models,
                  std::span<const LoadTrial> trials) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"Clients", "Answers a second", "p50", "p99", "Refused", "Failed", "Not sent"}};
  for (const LoadTrial& trial : trials) {
    Json parts = Json::array();
    for (const LoadTrial::ModelResult& part : trial.models)
      parts.push_back({{"name", models[parts.size()]},
                       {"p50_seconds", part.median},
                       {"p99_seconds", part.p99},
                       {"request_bytes", part.request_bytes},
                       {"response_bytes", part.response_bytes}});
    list.push_back({{"clients", trial.clients},
                    {"per_second", trial.per_second},
                    {"p50_seconds", trial.median},
                    {"p99_seconds", trial.p99},
                    {"answered", trial.answered},
                    {"refused", trial.refused},
                    {"failed", trial.failed},
                    {"not_sent", trial.unsent},
                    {"refusal_p99_seconds", trial.refusal_p99},
                    {"models", parts}});
    rows.push_back({std::to_string(trial.clients), fixed(trial.per_second, 1),
                    milliseconds(trial.median), milliseconds(trial.p99),
                    std::to_string(trial.refused), std::to_string(trial.failed),
                    std::to_string(trial.unsent)});
    if (trial.failed > 0)
      console.report_error(text("{} requests failed with {} clients: {}", trial.failed,
                                trial.clients, trial.first_failure));
  }
  console.wants_json() ? console.print_json(to_text(Json{{"version", 1}, {"trials", list}}))
                       : console.print_table(rows);
}

void run_load(const Invocation& invocation, Console& console) {
  const CommandSettings& settings = invocation.settings;
  const auto models = std::span(invocation.operands).subspan(1);
  ChartFile plot(settings.plot, settings.save.overwrite, {});
  const std::vector<LoadTrial> trials =
      serve::generate_load(invocation.operands[0], models, settings);
  plot.draw(load_charts(join(models, ", "), trials));
  print_trials(console, models, trials);
}

}  // namespace

Command load_command() {
  using enum CommandTopic;
  return {.name = "load",
          .summary = "Measure a server's throughput and latency under many clients",
          .operands = {{"URL", "Of any server of the Open Inference Protocol, over HTTP"},
                       {"MODEL", "Its name there. Each client calls several in turn", "", true}},
          .command_topics = {load, chart, credentials},
          .examples =
              "  tilewise load localhost:8000 resnet --plot load.svg\n"
              "  tilewise load https://host:8000 unet --shape image=1,3,512,512 --concurrency 8 "
              "--seconds 60",
          .run = run_load};
}

}  // namespace tilewise::cli
