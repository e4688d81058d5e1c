#include "io/units.hpp"

#include <cmath>

namespace tilewise {
namespace {

constexpr double kMetresPerInch = 0.0254;

struct Unit {
  std::string_view name;
  double micrometres;
};

// The micro sign comes as either of two letters, in Latin-1, and as ImageJ's escape.
constexpr Unit kUnits[] = {
    {"pm", 1e-6},        {"picometer", 1e-6}, {"\u00C5", 1e-4},   {"angstrom", 1e-4},
    {"nm", 1e-3},        {"nanometer", 1e-3}, {"um", 1},          {"\u00B5m", 1},
    {"\u03BCm", 1},      {"\xB5m", 1},        {"\\u00B5m", 1},    {"micron", 1},
    {"micrometer", 1},   {"micrometre", 1},   {"mm", 1e3},        {"millimeter", 1e3},
    {"centimeter", 1e4}, {"cm", 1e4},         {"in", 25400},      {"inch", 25400},
    {"m", 1e6},          {"meter", 1e6},      {"kilometer", 1e9}, {"km", 1e9}};

}  // namespace

double micrometres_in(std::string_view unit) {
  if (unit.size() > 2 && unit.ends_with('s')) unit.remove_suffix(1);
  for (const Unit& known : kUnits) {
    if (known.name == unit) return known.micrometres;
  }
  return 0;
}

double checked_spacing(double micrometres) {
  if (std::isnan(micrometres) || micrometres < 1e-12 || micrometres > 1e15) return 0;
  const double digits = std::pow(10, 6 - std::floor(std::log10(micrometres)));
  return std::round(micrometres * digits) / digits;
}

double spacing_from_resolution(double pixels_per_metre) {
  for (const double placeholder : {1.0, 2.54, 72.0, 96.0}) {
    if (std::abs(pixels_per_metre * kMetresPerInch / placeholder - 1) < 1e-3) return 0;
  }
  return pixels_per_metre > 0 ? checked_spacing(1e6 / pixels_per_metre) : 0;
}

}  // namespace tilewise
