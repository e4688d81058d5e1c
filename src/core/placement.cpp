#include "core/placement.hpp"

namespace tilewise {

struct Placement::Bent {
  Bend bend;
  Placement rest;
};

Placement Placement::on_stage(const Triple& spacing, const Triple& origin) {
  Triple steps = spacing;
  std::ranges::replace(steps, 0.0, 1.0);
  return Placement({.from_pixels = Affine::scaling(steps, origin)});
}

Placement Placement::behind(const Affine& back) const {
  Placement result = *this;
  result.first_ = first_.after(back);
  return result;
}

Placement Placement::behind(Bend back) const {
  Placement result;
  result.bent_ = std::make_shared<const Bent>(std::move(back), *this);
  result.world_ = world_;
  return result;
}

const World& Placement::world() const {
  static const World pixels;
  return world_ ? *world_ : pixels;
}

Affine Placement::to_world() const {
  return (bent_ ? bent_->rest.to_world() : world().from_pixels).after(first_);
}

void Placement::trace(std::span<Triple> positions) const {
  for (Triple& position : positions) position = first_(position);
  if (!bent_) return;
  bent_->bend(positions);
  bent_->rest.trace(positions);
}

}  // namespace tilewise
