#pragma once

#include "io/report/chart.hpp"

namespace tilewise {

/// Predicted time against a resource, on logarithmic axes.
struct Plot {
  struct Point {
    double amount = 0;
    double seconds = 0;
    bool is_extrapolated = false;  ///< The line to it is dashed.
  };

  static std::string seconds_text(double seconds);

  void draw(ChartFile& file) const;

  std::string title;
  std::string resource;
  std::function<std::string(double)> amount_text;
  std::vector<Point> points;  ///< In ascending order of amount.
  Point marked;
};

}  // namespace tilewise
