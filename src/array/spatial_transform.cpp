#include "array/spatial_transform.hpp"

#include "base/units.hpp"

namespace tilewise {

struct SpatialTransform::NonlinearStage {
  NonlinearMap bend;
  SpatialTransform rest;
};

World World::in_units(const Triple& wanted) const {
  World result = *this;
  Triple factors = {1, 1, 1};
  for (const int a : kAxes) {
    if (micrometres[a] == 0 || wanted[a] == 0) continue;
    factors[a] = micrometres[a] / wanted[a];
    result.micrometres[a] = wanted[a];
  }
  result.from_pixels = Affine::scaling(factors).compose(from_pixels);
  if (qform) result.qform = Affine::scaling(factors).compose(*qform);
  return result;
}

World World::for_pixels(const Affine& back) const {
  World result = *this;
  result.from_pixels = from_pixels.compose(back);
  if (qform) result.qform = qform->compose(back);
  return result;
}

SpatialTransform SpatialTransform::on_stage(const Triple& spacing, const Triple& origin) {
  Triple scales = spacing;
  std::ranges::replace(scales, 0.0, 1.0);
  World world{.from_pixels = Affine::scaling(scales, origin)};
  for (const int a : kAxes) world.micrometres[a] = spacing[a] > 0 ? 1 : 0;
  return SpatialTransform(std::move(world));
}

SpatialTransform SpatialTransform::with_spacing(const Triple& spacing) const {
  constexpr double kMillimetre = 1000;
  World changed = world();
  const bool is_map = changed.kind == World::Kind::map;
  const Affine map = to_world();
  Triple usual{};
  for (const int a : kAxes) {
    for (const int w : kAxes) {
      const bool learns =
          spacing[a] > 0 && map.rows[w][a] != 0 && (is_map || world().micrometres[w] == 0);
      if (!learns) continue;
      changed.micrometres[w] = spacing[a] / map.column_norm(a);
      if (!is_map) usual[w] = changed.kind == World::Kind::patient ? kMillimetre : 1;
    }
  }
  SpatialTransform result = *this;
  result.world_ = std::make_shared<const World>(changed.in_units(usual));
  if (is_map) return result;
  const Affine lengths = Affine::scaling(result.world().micrometres).compose(result.to_world());
  Triple stretch = {1, 1, 1};
  for (const int a : kAxes) {
    if (spacing[a] > 0 && lengths.column_norm(a) > 0)
      stretch[a] = spacing[a] / lengths.column_norm(a);
  }
  return result.moved_to(result.to_world().compose(Affine::scaling(stretch)));
}

SpatialTransform SpatialTransform::moved_to(const Affine& map) const {
  const Affine from_source = to_source().inverse().value_or(Affine{});
  World changed = world();
  changed.from_pixels = map.compose(from_source);
  if (const std::optional<Affine> undo = world().from_pixels.inverse(); changed.qform && undo)
    changed.qform = changed.qform->compose(undo->compose(changed.from_pixels));
  SpatialTransform result = *this;
  result.world_ = std::make_shared<const World>(std::move(changed));
  return result;
}

SpatialTransform SpatialTransform::compose(const Affine& back) const {
  SpatialTransform result = *this;
  result.first_ = first_.compose(back);
  return result;
}

SpatialTransform SpatialTransform::compose(NonlinearMap back) const {
  SpatialTransform result;
  result.nonlinear_ = std::make_shared<const NonlinearStage>(std::move(back), *this);
  result.world_ = world_;
  return result;
}

const World& SpatialTransform::world() const {
  static const World pixels;
  return world_ ? *world_ : pixels;
}

Affine SpatialTransform::to_source() const {
  return nonlinear_ ? nonlinear_->rest.to_source().compose(first_) : first_;
}

Triple SpatialTransform::spacing() const {
  // Only map coordinates are stored as float64. Further digits are rounding noise.
  constexpr int kMapDigits = 13;
  const Affine map = to_world();
  const Triple& units = world().micrometres;
  Triple lengths{};
  for (const int a : kAxes) {
    if (std::ranges::any_of(kAxes, [&](int w) { return map.rows[w][a] != 0 && units[w] == 0; }))
      continue;
    const double length = Affine::scaling(units).compose(map).column_norm(a);
    lengths[a] = checked_spacing(length);
    if (lengths[a] > 0 && world().kind == World::Kind::map)
      lengths[a] = rounded_to_digits(length, kMapDigits);
  }
  return lengths;
}

void SpatialTransform::map_to_source(std::span<Triple> positions) const {
  for (Triple& position : positions) position = first_(position);
  if (!nonlinear_) return;
  nonlinear_->bend(positions);
  nonlinear_->rest.map_to_source(positions);
}

}  // namespace tilewise
