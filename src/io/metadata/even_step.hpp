#pragma once

#include <cmath>
#include <span>

namespace tilewise {

/// The step between evenly spaced values. 0 if there are fewer than two, or if one lies further
/// from its place than this fraction of a step.
inline double even_step(std::span<const double> values, double tolerance) {
  if (values.size() < 2) return 0;
  const double step = (values.back() - values.front()) / static_cast<double>(values.size() - 1);
  for (size_t i = 0; i < values.size(); ++i) {
    const double error = std::abs(values.front() + step * static_cast<double>(i) - values[i]);
    if (!std::isfinite(error) || error > tolerance * std::abs(step)) return 0;
  }
  return step;
}

/// As `even_step`, for time stamps, which jitter, and must rise.
inline double even_time_step(std::span<const double> stamps) {
  constexpr double kJitter = 0.25;
  return std::fmax(even_step(stamps, kJitter), 0);
}

}  // namespace tilewise
