#include "api/plan/plot.hpp"

#include "base/error.hpp"

namespace tilewise {

std::string Plot::seconds_text(double seconds) {
  return fixed(seconds, seconds < 1 ? 3 : static_cast<int>(seconds < 10)) + " s";
}

void Plot::draw(ChartFile& file) const {
  Chart chart = {title,        resource, amount_text,
                 seconds_text, {{}},     {{marked.amount, marked.seconds}}};
  for (const Point& point : points) {
    if (point.is_extrapolated && chart.lines.size() == 1) {
      const std::vector<Chart::Point> known = chart.lines.front().points;
      chart.lines.push_back(
          {"Dashed: extrapolated", {known.end() - (known.empty() ? 0 : 1), known.end()}, 0, true});
    }
    chart.lines.back().points.push_back({point.amount, point.seconds});
  }
  file.draw({&chart, 1});
}

}  // namespace tilewise
