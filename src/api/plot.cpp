#include "api/plot.hpp"

#include <cmath>
#include <span>

#include "core/fail.hpp"
#include "io/output.hpp"

namespace tilewise {
namespace {

constexpr int kWidth = 640;
constexpr int kHeight = 400;
constexpr int kLeft = 80;
constexpr int kRight = kWidth - 40;
constexpr int kTop = 40;
constexpr int kBottom = kHeight - 60;
constexpr int kMostTicks = 8;

// From the power of two at or below the least value to the one above the most.
struct Axis {
  Axis(double least, double most, int from_pixel, int to_pixel)
      : low(static_cast<int>(std::floor(std::log2(least)))),
        high(static_cast<int>(std::floor(std::log2(most))) + 1),
        from(from_pixel),
        to(to_pixel) {}

  std::string at(double value) const {
    return fixed(std::lerp(from, to, (std::log2(value) - low) / (high - low)), 1);
  }
  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int power = low; power <= high; power += (high - low) / kMostTicks + 1)
      values.push_back(std::ldexp(1, power));
    return values;
  }

  int low;
  int high;
  double from;
  double to;
};

std::string label(const Word& x, const Word& y, std::string_view anchor, std::string_view words) {
  return fill_pattern(R"(<text x="{}" y="{}" text-anchor="{}">{}</text>)", {x, y, anchor, words}) +
         '\n';
}

}  // namespace

void Plot::check_name(const std::filesystem::path& path) {
  if (!has_extension(path, ".svg"))
    fail(Fault::usage, "--plot {}: end the name in .svg", path.string());
}

std::string Plot::seconds_text(double seconds) {
  return fixed(seconds, seconds < 1 ? 3 : static_cast<int>(seconds < 10)) + " s";
}

std::string Plot::to_svg() const {
  const auto [fastest, slowest] = std::ranges::minmax(points, {}, &Point::seconds);
  const double least = std::min(points.front().amount, marked.amount);
  const Axis x(least, std::max({points.back().amount - 1, marked.amount - 1, least}), kLeft,
               kRight);
  const Axis y(std::min(fastest.seconds, marked.seconds), std::max(slowest.seconds, marked.seconds),
               kBottom, kTop);
  std::string svg = text(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" font-family="sans-serif" font-size="13">)"
      R"(<rect width="100%" height="100%" fill="white"/>)",
      kWidth, kHeight);
  for (const double amount : x.ticks()) {
    svg += text(R"(<path d="M{} {}V{}" stroke="#ddd"/>)", x.at(amount), kTop, kBottom);
    svg += label(x.at(amount), kBottom + 20, "middle", amount_text(amount));
  }
  for (const double seconds : y.ticks()) {
    svg += text(R"(<path d="M{} {}H{}" stroke="#ddd"/>)", kLeft, y.at(seconds), kRight);
    svg += label(kLeft - 8, y.at(seconds), "end", seconds_text(seconds));
  }
  const auto draw = [&](std::span<const Point> part, std::string_view dashes) {
    std::vector<std::string> corners;
    for (const Point& point : part)
      corners.push_back(text("{},{}", x.at(point.amount), y.at(point.seconds)));
    svg += text(
        R"(<polyline points="{}" fill="none" stroke="#1f6fb2" stroke-width="2" stroke-dasharray="{}"/>)",
        join(corners, " "), dashes);
  };
  const size_t known = std::ranges::find(points, true, &Point::is_extrapolated) - points.begin();
  draw(std::span(points).first(known), "none");
  if (known < points.size()) {
    draw(std::span(points).subspan(std::max<size_t>(known, 1) - 1), "6 4");
    svg += label(kRight - 8, kTop + 18, "end", "Dashed: extrapolated");
  }
  svg += text(R"(<circle cx="{}" cy="{}" r="5" fill="#d9662b"/>)", x.at(marked.amount),
              y.at(marked.seconds));
  svg += label(kWidth / 2, kTop - 16, "middle", title);
  return svg + label(kWidth / 2, kHeight - 14, "middle", resource) + "</svg>\n";
}

}  // namespace tilewise
