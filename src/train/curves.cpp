#include "train/curves.hpp"

#include <cmath>

#include "core/fail.hpp"

namespace tilewise {
namespace {

constexpr int kPanelWidth = 480;
constexpr int kHeight = 340;
constexpr int kLeft = 70;
constexpr int kRight = kPanelWidth - 20;
constexpr int kTop = 40;
constexpr int kBottom = kHeight - 50;
constexpr int kLegendStep = 150;
constexpr std::array kColours = {"#1f6fb2", "#d9662b"};

struct Curve {
  std::string name;
  std::vector<double> values;  // By epoch.
};

// From 0 to a round number, in at most six round steps.
struct Scale {
  Scale(double most, double least_step) {
    const double rough = std::max(most / 6, least_step);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {10, 5, 2, 1})
      step = factor * power >= rough ? factor * power : step;
    ticks = std::max(static_cast<int>(std::ceil(most / step)), 1);
  }
  std::string at(double value, double from, double to) const {
    return fixed(std::lerp(from, to, value / (step * ticks)), 1);
  }

  double step = 1;
  int ticks = 1;
};

std::string panel_of(std::span<const Curve> curves, int left) {
  constexpr double kLeastStep = 1e-30;
  double most = 0;
  for (const Curve& curve : curves) {
    for (const double value : curve.values)
      most = std::isfinite(value) ? std::max(most, value) : most;
  }
  const Scale across(static_cast<double>(curves.front().values.size()), 1);
  const Scale up(most > 0 ? most : 1, kLeastStep);
  const auto x = [&](double epoch) { return across.at(epoch, kLeft, kRight); };
  const auto y = [&](double value) { return up.at(value, kBottom, kTop); };
  std::string svg = text(R"svg(<g transform="translate({})" text-anchor="middle">)svg", left);
  for (int i = 0; i <= up.ticks; ++i) {
    svg += text(
        R"(<path d="M{} {}H{}" stroke="#ddd"/><text x="{}" y="{}" dy="4" text-anchor="end">{}</text>)",
        kLeft, y(i * up.step), kRight, kLeft - 8, y(i * up.step), i * up.step);
  }
  for (int i = 0; i <= across.ticks; ++i)
    svg +=
        text(R"(<text x="{}" y="{}">{}</text>)", x(i * across.step), kBottom + 18, i * across.step);
  for (int c = 0; c < std::ssize(curves); ++c) {
    std::vector<std::string> corners;
    for (int i = 0; i < std::ssize(curves[c].values); ++i) {
      if (std::isfinite(curves[c].values[i]))
        corners.push_back(x(i + 1) + "," + y(curves[c].values[i]));
    }
    if (corners.size() == 1) corners.push_back(corners.front());  // It shows as a dot.
    svg += text(
        R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="3" stroke-linecap="round"/>)",
        join(corners, " "), kColours[c]);
    svg += text(R"(<text x="{}" y="{}" text-anchor="start" fill="{}">{}</text>)",
                kLeft + c * kLegendStep, kTop - 16, kColours[c], curves[c].name);
  }
  return svg + text(R"(<text x="{}" y="{}">Epoch</text></g>)", (kLeft + kRight) / 2, kHeight - 12) +
         '\n';
}

}  // namespace

std::string curves_of(std::span<const EpochRecord> epochs) {
  std::vector<Curve> curves = {{"training loss"}};
  for (const auto& [name, value] : epochs.front().validation)
    curves.push_back({"validation " + name});
  for (const EpochRecord& epoch : epochs) {
    curves.front().values.push_back(epoch.loss);
    for (size_t i = 0; i < epoch.validation.size(); ++i)
      curves.at(i + 1).values.push_back(epoch.validation[i].second);
  }
  std::string panels;
  int width = 0;
  for (size_t i = 0; i < curves.size(); i += kColours.size(), width += kPanelWidth)
    panels +=
        panel_of(std::span(curves).subspan(i, std::min(kColours.size(), curves.size() - i)), width);
  return text(
             R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" font-family="sans-serif" font-size="13">)"
             R"(<rect width="100%" height="100%" fill="white"/>{}</svg>)",
             width, kHeight, panels) +
         '\n';
}

}  // namespace tilewise
