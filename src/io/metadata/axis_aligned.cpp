#include "io/metadata/axis_aligned.hpp"
#include "base/units.hpp"

namespace tilewise {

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
      std::ranges::all_of(kAxes, [&](int a) { return map.rows[a][a] == map.step_length(a); });
  exact = aligned && given.kind == World::Kind::stage && micrometres == given.micrometres;
  for (const int a : kAxes) {
    steps[a] = spacing[a] > 0 && !exact ? spacing[a] / micrometres[a] : map.step_length(a);
    steps[a] = steps[a] > 0 ? rounded_to_digits(steps[a], kExactDigits) : 1;
    origin[a] = aligned ? map.rows[a][Affine::kShift] : map(centre)[a] - steps[a] * centre[a];
  }
}

}  // namespace tilewise
