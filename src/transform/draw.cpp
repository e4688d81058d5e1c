#include "transform/draw.hpp"

#include "core/parse.hpp"
#include "transform/match.hpp"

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

std::string Draw::to_text() const {
  std::vector<std::string> words(steps.size());
  std::ranges::transform(steps, words.begin(),
                         [](const Step& step) { return tilewise::to_text(step); });
  return join(words, " ");
}

Picture Draw::patch(Picture patch, Picture whole) const {
  for (const Step& step : steps) {
    patch = apply_step(step, patch, whole);
    // Kept, so that what later steps measure on it is measured once.
    if (find_step(step.name).effect == Effect::converts)
      whole = whole.keep(tilewise::to_text(step), apply_step(step, whole, whole));
  }
  return patch;
}

Picture Draw::mask(Picture mask) const {
  for (Step step : steps) {
    if (find_step(step.name).effect != Effect::moves) {
      mask = mask.repainted({{mask.array()}});  // The image's chain ends here too.
      continue;
    }
    step.arguments.erase("fill");
    step.arguments.erase("interp");
    mask = apply_step(step, mask, mask);
  }
  return mask;
}

void Draw::move_points(std::span<Triple> points, const Picture& original, bool back) const {
  std::vector<Leg> trail = mask(original.settled().marked({}, true)).trail();
  std::erase_if(trail, [](const Leg& leg) { return std::holds_alternative<Fence>(leg); });
  const std::vector<Leg> legs = back ? trail : inverse_of(trail);
  Tracer tracer(legs);
  for (Triple& point : points) {
    if (std::isfinite(dot(point, point))) point = tracer.trace(point);
  }
}

Picture Draw::undo(const Picture& result, const Picture& original, const Sampling& sampling) const {
  const Picture moved = mask(original.settled().marked({}, true));
  std::vector<Leg> legs = inverse_of(moved.trail());
  Affine coarsening;
  for (const int a : kAxes) {
    coarsening.rows[a][a] = 1 / stride_of(result.info(), moved.info(), a);
    coarsening.rows[a][Affine::kShift] = (coarsening.rows[a][a] - 1) / 2;
  }
  legs.emplace_back(coarsening);
  return result.settled().moved(legs, original.info().extent, sampling);
}

Picture as_mask(const Picture& mask, const ArrayInfo& image, const std::vector<double>& fill,
                std::string_view name) {
  return naming(name, [&] {
    const Picture labels = mask.marked(fill, true);
    return matched(labels, image, matching(image, labels.info()));
  });
}

}  // namespace tilewise
