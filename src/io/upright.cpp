#include "io/upright.hpp"

namespace tilewise {

Upright::Upright(const ArrayInfo& info) : steps(info.spacing), origin{} {
  const World::Kind kind = info.placement.world().kind;
  const Affine to_world = kind == World::Kind::map ? Affine{} : info.placement.to_world();
  Triple centre = to_triple(info.extent);
  for (double& side : centre) side = (side - 1) / 2;
  bool aligned = true;
  for (const int a : kAxes) {
    if (steps[a] == 0) steps[a] = to_world.step_length(a) > 0 ? to_world.step_length(a) : 1;
    aligned = aligned && to_world.rows[a][a] == to_world.step_length(a);
  }
  exact = aligned && kind == World::Kind::stage;
  for (int a = 0; a <= kX && kind != World::Kind::map; ++a)
    origin[a] =
        aligned ? to_world.rows[a][Affine::kShift] : to_world(centre)[a] - steps[a] * centre[a];
}

}  // namespace tilewise
