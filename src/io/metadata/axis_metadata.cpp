#include "io/metadata/axis_metadata.hpp"

#include "array/axes.hpp"
#include "base/parse.hpp"
#include "base/units.hpp"

namespace tilewise {
namespace {

constexpr char kUnknown = '?';

char letter_for(std::string name) {
  name = lower_case(name);
  if (name.size() > 1 && name.ends_with('s')) name.pop_back();
  constexpr std::pair<std::string_view, char> kWords[] = {
      {"time", 't'}, {"channel", 'c'},  {"band", 'c'}, {"batch", 'b'},
      {"lat", 'y'},  {"latitude", 'y'}, {"lon", 'x'},  {"longitude", 'x'}};
  for (const auto& [word, letter] : kWords) {
    if (name == word) return letter;
  }
  return name.size() == 1 && name.find_first_of("tczyxb") == 0 ? name.front() : kUnknown;
}

}  // namespace

std::string letters_for(std::span<const std::string> names, std::span<const Index> shape) {
  std::string letters(names.size(), kUnknown);
  std::ranges::transform(names, letters.begin(), letter_for);
  if (letters.find_first_not_of(kUnknown) == std::string::npos) return {};
  for (const char spatial : {'x', 'y', 'z'}) {
    const size_t last = letters.rfind(kUnknown);
    if (letters.find(spatial) == std::string::npos && last != std::string::npos)
      letters[last] = spatial;
  }
  return Axes::are_valid(letters, shape) ? letters : "";
}

AxisAligned::AxisAligned(const ArrayInfo& info) {
  constexpr int kExactDigits = 14;
  const World& given = info.position.world();
  const Triple spacing = info.spacing();
  const double stated = std::ranges::max(given.micrometres);
  for (const int a : kAxes) {
    const double own = given.micrometres[a] > 0 ? given.micrometres[a] : stated;
    if (spacing[a] > 0) micrometres[a] = length_unit(own) != nullptr ? own : 1;
  }
  // A map's rows run against its y, so only its scale is kept.
  const World world = given.kind == World::Kind::map ? SpatialTransform::on_stage(spacing).world()
                                                     : given.for_pixels(info.position.to_source());
  const Affine map = world.in_units(micrometres).from_pixels;
  Triple centre = to_triple(info.extent);
  for (double& side : centre) side = (side - 1) / 2;
  const bool aligned =
      std::ranges::all_of(kAxes, [&](int a) { return map.rows[a][a] == map.column_norm(a); });
  exact = aligned && given.kind == World::Kind::stage && micrometres == given.micrometres;
  for (const int a : kAxes) {
    scale[a] = spacing[a] > 0 && !exact ? spacing[a] / micrometres[a] : map.column_norm(a);
    scale[a] = scale[a] > 0 ? rounded_to_digits(scale[a], kExactDigits) : 1;
    origin[a] = aligned ? map.rows[a][Affine::kShift] : map(centre)[a] - scale[a] * centre[a];
  }
}

}  // namespace tilewise
