#include <ranges>

#include "cli/command.hpp"
#include "io/report/chart.hpp"
#include "io/text/json.hpp"
#include "serve/capacity/designs.hpp"

namespace tilewise::cli {
namespace {

using serve::Design;
using serve::Measurement;
using serve::Quantity;

struct NamedQuantity {
  std::string key;
  std::string title;
  Quantity figure;
};

// Whole from 100 on, in groups of three digits. Smaller ones keep three digits.
std::string amount_text(double value) {
  const double digits = value > 0 ? std::floor(std::log10(value)) : 0;
  std::string words = fixed(value, static_cast<int>(std::max(2 - digits, 0.0)));
  if (words.find('.') == std::string::npos) {
    for (Index at = std::ssize(words) - 3; at > 0; at -= 3) words.insert(at, ",");
    return words;
  }
  words.erase(words.find_last_not_of('0') + 1);
  return words.ends_with('.') ? words.substr(0, words.size() - 1) : words;
}

std::string marked(const Quantity& figure) {
  return amount_text(figure.value) + (figure.is_assumed ? "*" : "");
}

Json json_of_figures(std::span<const NamedQuantity> figures) {
  Json object = Json::object();
  for (const auto& [key, title, figure] : figures)
    object[key] = {{"value", figure.value}, {"assumed", figure.is_assumed}};
  return object;
}

std::vector<NamedQuantity> figures_of(const Design& design) {
  std::vector<NamedQuantity> figures = {{"servers", "Servers", design.servers},
                                        {"pool_servers", "Pool servers", design.pool_servers},
                                        {"gpus", "GPUs", design.gpus},
                                        {"watts", "Watts", design.watts}};
  for (size_t i = 0; i < design.costs.size(); ++i) {
    const char* name = Design::kCostNames[i];
    figures.push_back({text("{}_cost", name), text("Cost of {}", name), design.costs[i]});
  }
  figures.push_back({"total_cost", "Total cost", design.total});
  return figures;
}

std::vector<NamedQuantity> figures_of(const serve::Demand& demand) {
  return {{"client_seconds", "A core's seconds in the application", demand.client_seconds},
          {"network_seconds", "A core's seconds in the networks", demand.network_seconds},
          {"gpu_seconds", "Or a GPU's seconds", demand.gpu_seconds},
          {"gigabits", "Gigabits of tensors", demand.gigabits}};
}

std::string described(const Measurement& trial, std::string_view where) {
  return text(
      "Measured on {}: {} queries a second at a p99 of {}, with batches of up to {} and {} "
      "instance{}.",
      where, amount_text(trial.per_second), format_seconds(trial.p99), trial.batch, trial.instances,
      trial.instances == 1 ? "" : "s");
}

class CapacityAnalysis {
 public:
  CapacityAnalysis(const Invocation& invocation, const CapacityOptions& options)
      : queries_(options.queries),
        cpu_(Measurement::read(invocation.operands[0], options, Measurement::DeviceKind::cpu)),
        gpu_(on_a_gpu(options)),
        prices_(serve::Prices::read(invocation.operands[1])),
        demand_(cpu_, gpu_, prices_),
        designs_(designs_for(queries_, demand_, prices_)) {}

  Json to_json() const {
    Json object = {{"version", 1},
                   {"workload", cpu_.workload},
                   {"queries", queries_},
                   {"query", json_of_figures(figures_of(demand_))}};
    for (const Design& design : designs_) {
      (object["designs"][design.key] = json_of_figures(figures_of(design)))["limit"] = design.limit;
    }
    return object;
  }

  void print(Console& console) const {
    console.print_line(heading());
    console.print_line("");
    std::vector<std::vector<std::string>> rows = {{""}, {"Limited by"}};
    for (const NamedQuantity& each : figures_of(designs_.front())) rows.push_back({each.title});
    for (const Design& design : designs_) {
      auto row = rows.begin();
      (row++)->emplace_back(design.title);
      (row++)->push_back(
          text("{}{}", design.limit, (design.servers + design.pool_servers).is_assumed ? "*" : ""));
      for (const NamedQuantity& each : figures_of(design)) (row++)->push_back(marked(each.figure));
    }
    console.print_table(rows);
    console.print_line("");
    console.print_line(described(cpu_, text("{} threads", cpu_.threads)));
    console.print_line(gpu_ ? described(*gpu_, "a GPU") : "No GPU was measured.");
    console.print_line("");
    rows = {{"For one query", ""}};
    for (const NamedQuantity& each : figures_of(demand_))
      rows.push_back({each.title, marked(each.figure)});
    rows.push_back({"", ""});
    rows.push_back({"From the price list", ""});
    for (const auto& [key, figure] : prices_.listed) rows.push_back({key, marked(figure)});
    console.print_table(rows);
    console.print_line("");
    console.print_line("* Assumed, or worked out from something that is.");
  }

  // From a hundredth of the load to a hundred times it.
  std::array<Chart, 2> charts() const {
    constexpr int kStepsEachWay = 24;
    constexpr double kReach = 100;
    constexpr const char* kAxis = "Queries a second. Dashed lines rest on assumptions.";
    std::array charts = {Chart{"Total cost: " + heading(), kAxis, short_text, short_text},
                         Chart{"Watts", kAxis, short_text, short_text}};
    const std::array shown = {&Design::total, &Design::watts};
    for (size_t c = 0; c < charts.size(); ++c) {
      charts[c].base = 10;
      for (int d = 0; d < std::ssize(designs_); ++d) {
        Chart::Line& line = charts[c].lines.emplace_back(
            Chart::Line{std::string(designs_[d].title), {}, d, (designs_[d].*shown[c]).is_assumed});
        for (const int step : std::views::iota(-kStepsEachWay, kStepsEachWay + 1)) {
          const double queries =
              queries_ * std::pow(kReach, static_cast<double>(step) / kStepsEachWay);
          const double value = (designs_for(queries, demand_, prices_)[d].*shown[c]).value;
          if (value > 0) line.points.push_back({queries, value});
        }
      }
    }
    const double least = std::ranges::min(designs_, {}, [](const Design& design) {
                           return design.total.value;
                         }).total.value;
    if (least > 0) charts.front().marked = {queries_, least};
    return charts;
  }

 private:
  static std::string short_text(double value) {
    constexpr std::string_view kPrefixes[] = {"", " k", " M", " G", " T"};
    size_t power = 0;
    while (value >= 1000 && power + 1 < std::size(kPrefixes)) {
      value /= 1000;
      ++power;
    }
    return amount_text(value).append(kPrefixes[power]);
  }

  std::optional<Measurement> on_a_gpu(CapacityOptions options) const {
    if (options.gpu_measurements.empty()) return std::nullopt;
    options.workload = cpu_.workload;
    return Measurement::read(options.gpu_measurements, options, Measurement::DeviceKind::gpu);
  }

  std::string heading() const {
    return text("{} queries a second of '{}', over {} years", amount_text(queries_), cpu_.workload,
                amount_text(prices_.years.value));
  }

  double queries_;
  Measurement cpu_;
  std::optional<Measurement> gpu_;
  serve::Prices prices_;
  serve::Demand demand_;
  std::array<Design, 3> designs_;
};

void run_capacity(const Invocation& invocation, Console& console) {
  const CommandSettings& settings = invocation.settings;
  if (settings.capacity.queries == 0)
    throw UsageError("{} is missing", option("queries"))
        .with_hint("give the queries a second to size for");
  const CapacityAnalysis analysis(invocation, settings.capacity);
  ChartFile(settings.plot, settings.save.overwrite, {}).draw(analysis.charts());
  console.wants_json() ? console.print_json(to_text(analysis.to_json())) : analysis.print(console);
}

}  // namespace

Command capacity_command() {
  using enum CommandTopic;
  return {.name = "capacity",
          .summary = "Size and cost a service for a load, with CPUs alone and with GPUs",
          .operands = {{"MEASURED.json", "From `tilewise-apps benchmark`"},
                       {"PRICES.toml", "The price list, which that writes for you to edit"}},
          .command_topics = {capacity, chart},
          .examples =
              "  tilewise capacity measured.json prices.toml --queries 5000 --plot cost.svg\n"
              "  tilewise capacity measured.json prices.toml --queries 1e6 --workload language "
              "--p99 0.2",
          .run = run_capacity};
}

}  // namespace tilewise::cli
