#pragma once

#include <cmath>
#include <span>
#include <string>

#include "array/array.hpp"
#include "base/box.hpp"

// Helpers for files' axis metadata: names, evenly spaced coordinates, scales and origins.

namespace tilewise {

/// Returns the letters for `Axes`, such as "tzyx", from a file's axis names. Axes with other names
/// than time, channels, x, y or z take the last unused letters of z, y and x. Empty if no name is
/// known, or if the letters do not suit the shape.
std::string letters_for(std::span<const std::string> names, std::span<const Index> shape);

/// Returns the increment between evenly spaced values. Returns 0 if there are fewer than two, or if
/// one is off by more than `tolerance` times the increment.
inline double even_increment(std::span<const double> values, double tolerance) {
  if (values.size() < 2) return 0;
  const double increment =
      (values.back() - values.front()) / static_cast<double>(values.size() - 1);
  for (size_t i = 0; i < values.size(); ++i) {
    const double error = std::abs(values.front() + increment * static_cast<double>(i) - values[i]);
    if (!std::isfinite(error) || error > tolerance * std::abs(increment)) return 0;
  }
  return increment;
}

/// As `even_increment`, for time stamps, which jitter, and must rise.
inline double even_time_step(std::span<const double> stamps) {
  constexpr double kJitter = 0.25;
  return std::fmax(even_increment(stamps, kJitter), 0);
}

/// Where an array lies, for formats that hold only a scale and an origin along each axis. An array
/// that is rotated or mirrored keeps its centre in place.
struct AxisAligned {
  explicit AxisAligned(const ArrayInfo& info);

  Triple micrometres{};  ///< The length of each axis's unit, or 0 if unknown.
  Triple scale{};
  Triple origin{};  ///< The centre of the first pixel.
  bool exact;       ///< Whether these describe its SpatialTransform completely.
};

}  // namespace tilewise
