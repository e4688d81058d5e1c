#pragma once

#include <span>
#include <string>

#include "core/box.hpp"

namespace tilewise {

struct PlotPoint {
  Index memory = 0;
  double seconds = 0;
};

/// An SVG picture of time against budget, on logarithmic axes. The points go by their budgets.
std::string plot_of(std::span<const PlotPoint> points, const PlotPoint& marked);

}  // namespace tilewise
