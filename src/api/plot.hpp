#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tilewise {

/// Predicted time against a resource, on logarithmic axes.
struct Plot {
  struct Point {
    double amount = 0;
    double seconds = 0;
    bool is_extrapolated = false;  ///< The line to it is dashed.
  };

  /// Fails unless the name suits a plot.
  static void check_name(const std::filesystem::path& path);
  static std::string seconds_text(double seconds);

  std::string to_svg() const;

  std::string title;
  std::string resource;
  std::function<std::string(double)> amount_text;
  std::vector<Point> points;  ///< From the least amount.
  Point marked;
};

}  // namespace tilewise
