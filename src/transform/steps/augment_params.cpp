#include "transform/steps/augment_params.hpp"

#include "base/parse.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

using Effect = StepKind::Effect;

// How many of the image's pixels lie along one of the result's.
double stride_of(const ArrayInfo& result, const ArrayInfo& image, int axis) {
  const auto whole = static_cast<double>(image.extent[axis]);
  const auto part = static_cast<double>(result.extent[axis]);
  for (const double stride :
       {std::exp2(std::round(std::log2(whole / part))), std::round(whole / part)}) {
    if (result.rank == image.rank && stride >= 1 && std::abs(whole / stride - part) < 1)
      return stride;
  }
  throw UsageError("prediction: its size is {}", shape_text(result))
      .with_hint("give the augmented image's, {}, or that over a stride", shape_text(image));
}

}  // namespace

LazyImage AugmentParams::patch(LazyImage patch, LazyImage whole) const {
  for (const Step& step : steps) {
    patch = apply_step(step, patch, whole);
    // The result is cached, so that later steps compute its statistics only once.
    if (find_step(step.name).effect == Effect::conversion)
      whole = whole.cached(tilewise::to_text(step), apply_step(step, whole, whole));
  }
  return patch;
}

LazyImage AugmentParams::mask(LazyImage mask) const {
  for (Step step : steps) {
    if (find_step(step.name).effect != Effect::geometric) {
      // The image is resampled here, so the mask is too.
      mask = mask.with_pixels({{mask.array()}});
      continue;
    }
    step.arguments.erase("fill");
    step.arguments.erase("interp");
    mask = apply_step(step, mask, mask);
  }
  return mask;
}

void AugmentParams::move_points(std::span<Triple> points, const LazyImage& original,
                                bool back) const {
  std::vector<WarpStage> chain = mask(original.with_new_chain().with_fill({}, true)).full_chain();
  std::erase_if(chain,
                [](const WarpStage& stage) { return std::holds_alternative<BorderClamp>(stage); });
  const std::vector<WarpStage> stages = back ? chain : inverse_of(chain);
  ChainEvaluator evaluator(stages);
  for (Triple& point : points) {
    if (std::isfinite(dot(point, point))) point = evaluator.evaluate(point);
  }
}

LazyImage AugmentParams::undo(const LazyImage& result, const LazyImage& original,
                              const Sampling& sampling) const {
  const LazyImage moved = mask(original.with_new_chain().with_fill({}, true));
  std::vector<WarpStage> stages = inverse_of(moved.full_chain());
  Affine coarsening;
  for (const int a : kAxes) {
    coarsening.rows[a][a] = 1 / stride_of(result.info(), moved.info(), a);
    coarsening.rows[a][Affine::kShift] = (coarsening.rows[a][a] - 1) / 2;
  }
  stages.emplace_back(coarsening);
  return result.with_new_chain().transformed(stages, original.info().extent, sampling);
}

LazyImage as_mask(const LazyImage& mask, const ArrayInfo& image, const std::vector<double>& fill,
                  std::string_view name) {
  return with_error_context(name, [&] {
    const LazyImage labels = mask.with_fill(fill, true);
    return matched(labels, image, matching(image, labels.info()));
  });
}

}  // namespace tilewise
