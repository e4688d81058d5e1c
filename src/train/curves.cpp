#include "train/curves.hpp"

#include <cmath>

#include "base/error.hpp"
#include "io/report/chart.hpp"

namespace tilewise {

std::string curves_of(std::span<const EpochRecord> epochs) {
  constexpr int kLinesPerChart = 2;  // The two losses, then the metrics.
  const auto number = [](double value) { return text("{}", value); };
  std::vector<Chart> charts;
  const auto add_line = [&](std::string name, const auto& value_in) {
    if (charts.empty() || charts.back().lines.size() == kLinesPerChart)
      charts.push_back({"", "Epoch", number, number, {}, {}, Chart::kLinear});
    std::vector<Chart::Line>& lines = charts.back().lines;
    Chart::Line line = {.name = std::move(name), .colour = static_cast<int>(lines.size())};
    for (size_t i = 0; i < epochs.size(); ++i) {
      if (const double value = value_in(epochs[i]); std::isfinite(value))
        line.points.push_back({static_cast<double>(i + 1), value});
    }
    lines.push_back(std::move(line));
  };
  add_line("training loss", [](const EpochRecord& epoch) { return epoch.loss; });
  for (size_t i = 0; i < epochs.front().validation.size(); ++i) {
    add_line("validation " + epochs.front().validation[i].first, [i](const EpochRecord& epoch) {
      return i < epoch.validation.size() ? epoch.validation[i].second : NAN;
    });
  }
  return to_svg(charts);
}

}  // namespace tilewise
