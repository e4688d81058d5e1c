#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/write/output_file.hpp"

namespace tilewise {

/// A line chart. All values are finite, and above 0 unless the axes are linear.
struct Chart {
  static constexpr int kLinear = 0;

  struct Point {
    double x = 0;
    double y = 0;
  };
  struct Line {
    std::string name;  ///< For the legend. It may be empty.
    std::vector<Point> points;
    int colour = 0;
    bool is_dashed = false;
  };

  std::string title;
  std::string x_name;
  std::function<std::string(double)> x_text;
  std::function<std::string(double)> y_text;
  std::vector<Line> lines;
  std::optional<Point> marked;
  int base = 2;  ///< Ticks are its powers. With kLinear, they are multiples of a round number.
};

/// Draws the charts one above the other.
std::string to_svg(std::span<const Chart> charts);

/// An SVG file, which is opened before the work that it shows, so that a bad path fails early. With
/// no path it does nothing.
class ChartFile {
 public:
  ChartFile(const std::filesystem::path& path, bool overwrite,
            std::span<const std::filesystem::path> inputs);

  void draw(std::span<const Chart> charts);

 private:
  std::optional<OutputFile> file_;
};

}  // namespace tilewise
