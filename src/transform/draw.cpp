#include "transform/draw.hpp"

#include "core/fail.hpp"

namespace tilewise {
namespace {

using Effect = StepKind::Effect;

std::string size_of(const ArrayInfo& info) {
  return join(std::span(info.extent).last(info.rank), " x ");
}

// How many of the image's pixels lie along one of the result's.
double stride_of(const ArrayInfo& result, const ArrayInfo& image, int axis) {
  const auto whole = static_cast<double>(image.extent[axis]);
  const auto part = static_cast<double>(result.extent[axis]);
  for (const double stride :
       {std::exp2(std::round(std::log2(whole / part))), std::round(whole / part)}) {
    if (result.rank == image.rank && stride >= 1 && std::abs(whole / stride - part) < 1)
      return stride;
  }
  fail(Fault::usage,
       "prediction: its size is {}; give the augmented image's, {}, or that over a stride",
       size_of(result), size_of(image));
}

}  // namespace

Picture Draw::image(Picture image, Picture whole) const {
  for (const Step& step : steps) {
    image = apply_step(step, image, whole);
    // Kept, so that what later steps measure on it is measured once.
    if (find_step(step.name).effect == Effect::converts)
      whole = whole.keep(to_text(step), apply_step(step, whole, whole));
  }
  return image;
}

Picture Draw::mask(const Picture& mask, const std::vector<double>& fill) const {
  Picture result = mask.marked(fill, true);
  for (Step step : steps) {
    if (find_step(step.name).effect != Effect::moves) {
      result = result.repainted({{result.array()}});  // The image's chain ends here too.
      continue;
    }
    step.arguments.erase("fill");
    step.arguments.erase("interp");
    result = apply_step(step, result, result);
  }
  return result;
}

void Draw::move_points(std::span<Triple> points, const Picture& original, bool back) const {
  const std::vector<Leg> trail = mask(original.without_trail(), {}).trail();
  const std::vector<Leg> legs = back ? trail : inverse_of(trail);
  Tracer tracer(legs);
  for (Triple& point : points) {
    if (std::isfinite(dot(point, point))) point = tracer.trace(point);
  }
}

Picture Draw::undo(const Picture& result, const Picture& original, const Sampling& sampling) const {
  const Picture moved = mask(original.without_trail(), {});
  std::vector<Leg> legs = inverse_of(moved.trail());
  Affine coarsening;
  for (const int a : kAxes) {
    coarsening.rows[a][a] = 1 / stride_of(result.info(), moved.info(), a);
    coarsening.rows[a][Affine::kShift] = (coarsening.rows[a][a] - 1) / 2;
  }
  legs.emplace_back(coarsening);
  return Picture(result.levels()).moved(legs, original.info().extent, sampling);
}

void check_mask(const ArrayInfo& mask, const ArrayInfo& image, std::string_view name) {
  if (mask.rank == image.rank && mask.extent == image.extent) return;
  fail(Fault::usage, "{}: its size is {}, and its image's is {}; scale it to that", name,
       size_of(mask), size_of(image));
}

}  // namespace tilewise
