#include "transform/lazy_image.hpp"

#include <ranges>

#include "array/axes.hpp"
#include "base/error.hpp"
#include "transform/geometry/geometry.hpp"
#include "transform/steps/bioimageio_steps.hpp"

namespace tilewise {
namespace {

// A sample may come from a level this much finer than its own spacing. A coarser one would have
// blurred away the small, dark things that statistics of colour depend on.
constexpr double kSampleDetail = 8;

double snapped(double value, double within) {
  return std::abs(value - std::round(value)) < within ? std::round(value) : value;
}

// Steps that undo each other leave rounding errors, which would turn a copy into a blend.
Affine snapped(Affine map) {
  for (auto& row : map.rows) {
    for (const int k : kAxes) row[k] = snapped(row[k], 1e-14);
    row[Affine::kShift] = snapped(row[Affine::kShift], 1e-9);
  }
  return map;
}

Affine affine_part(std::span<const WarpStage> stages) {
  Affine all;
  for (const WarpStage& stage : stages) {
    if (const auto* map = std::get_if<Affine>(&stage)) all = map->compose(all);
  }
  return snapped(all);
}

// The map with its columns made orthogonal, the shortest first. That takes out a shear, which moves
// rows of samples along themselves, and leaves them as dense as they were.
Affine unsheared(const Affine& map) {
  std::array columns = {map.column(kZ), map.column(kY), map.column(kX)};
  std::ranges::sort(columns, {}, [](const Triple& column) { return dot(column, column); });
  for (const int k : kAxes) {
    for (int earlier = 0; earlier < k; ++earlier) {
      const double share =
          dot(columns[k], columns[earlier]) / dot(columns[earlier], columns[earlier]);
      for (const int a : kAxes) columns[k][a] -= share * columns[earlier][a];
    }
  }
  return Affine::of_columns(columns[0], columns[1], columns[2]);
}

double row_length(const Affine& map, int axis) {
  return std::hypot(map.rows[axis][kZ], map.rows[axis][kY], map.rows[axis][kX]);
}

// Returns how many source pixels, along each source axis, shrink into one output pixel. It is the
// range of that coordinate within an output pixel, not counting shear.
Triple shrinkage_of(const Affine& back) {
  const std::optional<Affine> forth = back.inverse();
  Triple lengths{};
  for (const int a : kAxes) {
    lengths[a] = row_length(back, a);
    if (forth)
      lengths[a] =
          std::min(lengths[a], std::max(row_length(unsheared(back), a), 1 / forth->column_norm(a)));
    lengths[a] = snapped(lengths[a], 1e-9);
  }
  return lengths;
}

bool is_permutation(const WarpStage& stage) {
  const auto* map = std::get_if<Affine>(&stage);
  return map != nullptr && !Warp{.to_source = snapped(*map)}.interpolates();
}

SpatialTransform placement_after(std::span<const WarpStage> back, SpatialTransform position) {
  for (const WarpStage& stage : std::views::reverse(back)) {
    if (const auto* map = std::get_if<Affine>(&stage)) position = position.compose(*map);
    if (!std::holds_alternative<Elastic>(stage)) continue;
    position = position.compose([stage](std::span<Triple> positions) {
      std::vector<const Pixel*> fills(positions.size());
      ChainEvaluator({&stage, 1}).evaluate(positions, fills);
    });
  }
  return position;
}

const Level& coarsest_within(const Pyramid& source, const Triple& shrinkage, double share) {
  constexpr double kTolerance = 1e-6;
  return *std::find_if(source.rbegin(), source.rend(), [&](const Level& level) {
    return std::ranges::all_of(kAxes, [&](int a) {
      return level.downsample[a] == 1 ||
             level.downsample[a] <= share * shrinkage[a] * (1 + kTolerance);
    });
  });
}

// Returns the map from level 0 to this level. Pixel i covers i - 0.5 to i + 0.5 on both.
Affine onto(const Level& level) {
  Affine map;
  for (const int a : kAxes) {
    map.rows[a][a] = 1 / level.downsample[a];
    map.rows[a][Affine::kShift] = (level.offset[a] + 0.5) / level.downsample[a] - 0.5;
  }
  return map;
}

// On a coarser level the box's edges fall within pixels, and those pixels are kept.
Level crop_level(Level level, const Box& box, const Extent& base, Border border) {
  Box window;
  for (const int a : kAxes) {
    const auto on_level = [&](Index edge) {
      return (static_cast<double>(edge) + level.offset[a]) / level.downsample[a];
    };
    const double begin = on_level(box[a].begin);
    window[a] = {static_cast<Index>(std::floor(begin)),
                 static_cast<Index>(std::ceil(on_level(box[a].end) - 1e-6))};
    if (box[a].end == base[a]) window[a].end = level.array->info().extent[a];
    window[a].end = std::max(window[a].end, window[a].begin + 1);
    level.offset[a] = (begin - std::floor(begin)) * level.downsample[a];
  }
  level.array = crop(level.array, window, border);
  return level;
}

void check_fill(const ArrayInfo& info, const std::vector<double>& fill) {
  check_per_channel(fill, info.visible_channels(), option("fill"));
  for (const double value : fill) {
    if (std::isinf(value) || !is_value_of(info.dtype, value)) {
      throw UsageError(option("fill", value), "this is not a value of the image's type, {}",
                       name_of(info.dtype));
    }
  }
}

Pixel background_of(const ArrayInfo& info) {
  return make_pixel(info.dtype, info.channels, info.background);
}

void check_reach(const Bounds& bounds) {
  constexpr double kFarthest = 0x1p46;  // Beyond this, float64 cannot place a sample.
  for (const int a : kAxes) {
    if (bounds.low[a] > -kFarthest && bounds.high[a] < kFarthest) continue;
    throw UsageError("the result would lie over 2^46 pixels from its source")
        .with_hint("move it less");
  }
}

}  // namespace

LazyImage::LazyImage(Pyramid source)
    : source_(std::move(source)),
      array_(source_.front().array),
      cache_(std::make_shared<std::map<std::string, std::any>>()) {}

LazyImage::LazyImage(ArrayPtr array) : LazyImage(Pyramid{{std::move(array)}}) {}

Pyramid LazyImage::levels() const {
  if (stages_.empty()) return source_;
  return {{array_}};
}

LazyImage LazyImage::successor() const {
  LazyImage next = *this;
  next.cache_ = std::make_shared<std::map<std::string, std::any>>();
  return next;
}

LazyImage LazyImage::with_pixels(Pyramid levels) const {
  LazyImage next(std::move(levels));
  next.full_chain_ = full_chain_;
  return next;
}

LazyImage LazyImage::with_new_chain() const {
  LazyImage next(levels());
  next.history_ = history_;
  return stored_ ? next.with_stored(stored_->with_new_chain()) : next;
}

LazyImage LazyImage::with_history(const LazyImage& source, Step step) const {
  LazyImage next = *this;
  next.history_ = source.history_;
  next.history_.push_back({std::move(step), source.info().dtype});
  return next;
}

DType LazyImage::range_type() const {
  DType dtype = info().dtype;
  for (const auto& [step, input_type] : history_ | std::views::reverse) {
    if (rescales(step)) break;
    if (is_float(dtype) && find_operation(step.name) != nullptr) dtype = input_type;
  }
  return dtype;
}

LazyImage LazyImage::with_stored(LazyImage stored) const {
  LazyImage next = *this;
  next.stored_ = std::make_shared<const LazyImage>(std::move(stored));
  return next;
}

LazyImage LazyImage::with_edited_info(const std::function<void(ArrayInfo&)>& change) const {
  LazyImage next = successor();
  const auto apply = [&](ArrayPtr& array) {
    ArrayInfo info = array->info();
    change(info);
    array = with_info(array, std::move(info));
  };
  for (Level& level : next.source_) apply(level.array);
  apply(next.array_);
  return stored_ ? next.with_stored(stored_->with_edited_info(change)) : next;
}

LazyImage LazyImage::with_fill(const std::vector<double>& fill, bool labels) const {
  if (labels && stored_ && stored_->info().labels) return stored_->with_fill(fill, true);
  check_fill(info(), fill);
  if (fill.empty() && (!labels || info().labels)) return *this;
  LazyImage next = with_edited_info([&](ArrayInfo& info) {
    info.labels = info.labels || labels;
    if (fill.empty()) return;
    info.background = fill;
    info.may_hold_nan =
        info.may_hold_nan || std::ranges::any_of(fill, [](double v) { return std::isnan(v); });
    if (info.alpha != Alpha::mask) return;
    info.background.resize(info.colour_channels(), fill.front());
    info.background.push_back(0);  // Outside the image, pixels are invalid.
  });
  next.stored_ = stored_ && stored_->info().labels ? stored_ : nullptr;
  return next;
}

void LazyImage::mark_uncovered_axes(std::span<const WarpStage> back, const Extent& extent) {
  constexpr double kRounding = 1e-6;
  const auto edges_of = [](const Extent& sides) {
    return Bounds{{-0.5, -0.5, -0.5}, Affine::shifting({-0.5, -0.5, -0.5})(to_triple(sides))};
  };
  const Bounds reached = bounds_after(affine_part(back), edges_of(extent));
  const Bounds inside = edges_of(info().extent);
  const bool bends = std::ranges::any_of(
      back, [](const WarpStage& stage) { return std::holds_alternative<Elastic>(stage); });
  const Affine onward = affine_part(stages_);
  for (const int a : kAxes) {
    const bool stays =
        reached.low[a] > inside.low[a] - kRounding && reached.high[a] < inside.high[a] + kRounding;
    if (stays && !bends) continue;
    for (const int k : kAxes) uncovered_[k] = uncovered_[k] || onward.rows[k][a] != 0;
  }
}

Borders LazyImage::borders() const {
  Borders borders = border_.value_or(Border::edge);
  for (const int a : kAxes) {
    if (!border_ && uncovered_[a]) borders.along[a] = Border::constant;
  }
  return borders;
}

LazyImage LazyImage::transformed(std::span<const WarpStage> back, const Extent& extent,
                                 const Sampling& sampling) const {
  if (info().labels && sampling.interpolation && sampling.interpolation != Interpolation::nearest) {
    throw UsageError(option("interp"), "this image holds labels, which cannot be blended")
        .with_hint("use nearest");
  }
  LazyImage next = with_fill(sampling.fill, false).successor();
  next.interpolation_ =
      info().labels ? Interpolation::nearest : sampling.interpolation.value_or(interpolation_);
  if (sampling.border) next.border_ = sampling.border;
  if (!sampling.is_resize) next.mark_uncovered_axes(back, extent);
  next.antialias_ = sampling.antialias.value_or(antialias_);
  next.full_chain_.insert(next.full_chain_.begin(), back.begin(), back.end());
  next.stages_.insert(next.stages_.begin(), back.begin(), back.end());

  // A step that moves nothing leaves the source as it is, levels and all.
  const bool stays = stages_.empty() && back.size() == 1 &&
                     std::holds_alternative<Affine>(back[0]) &&
                     std::get<Affine>(back[0]) == Affine{} && extent == info().extent;
  if (stays) next.stages_.clear();
  const bool filters = next.interpolation_ != Interpolation::nearest && next.antialias_;
  if (!stays) next.array_ = next.resampled(extent, filters ? 1 : 0);
  next.stored_ = nullptr;
  if (!stored_) return next;
  const bool is_lossless = std::ranges::all_of(back, is_permutation) &&
                           next.uncovered_ == std::array<bool, 3>{} && !sampling.is_resize;
  if (!stored_->info().labels && !is_lossless && !stays) return next;
  return next.with_stored(stored_->transformed(
      back, extent, {.border = sampling.border, .is_resize = sampling.is_resize}));
}

LazyImage LazyImage::cropped(const Box& box, Border border, const std::vector<double>& fill) const {
  LazyImage next = with_fill(fill, false).successor();
  const Affine shift = Affine::shifting(to_triple(box.origin()));
  next.full_chain_.insert(next.full_chain_.begin(), {BorderClamp{box.extent()}, shift});
  if (stages_.empty()) {
    for (Level& level : next.source_) level = crop_level(level, box, info().extent, border);
    next.array_ = next.source_.front().array;
  } else {
    next.stages_.insert(next.stages_.begin(),
                        {BorderClamp{box.extent()}, shift,
                         BorderClamp{info().extent, border, background_of(next.info())}});
    next.array_ = crop(next.array_, box, border);  // This equals a crop of the whole result.
  }
  next.stored_ = nullptr;
  if (!stored_ || (!stored_->info().labels && !info().box().contains(box))) return next;
  return next.with_stored(stored_->cropped(box, border, {}));
}

// Returns the stages without border clamps that the result never reaches, and with successive
// affine maps composed.
std::vector<WarpStage> LazyImage::simplified_stages(const Extent& extent) const {
  std::vector<WarpStage> stages = {Affine{}};
  Bounds entering = bounds_of(Box::of(extent));  // The positions that enter the last stage.
  for (WarpStage stage : stages_) {
    auto& last = std::get<Affine>(stages.back());
    if (const auto* map = std::get_if<Affine>(&stage)) {
      last = snapped(map->compose(last));
      continue;
    }
    const Bounds reached = bounds_after(last, entering);
    check_reach(reached);
    if (auto* border_clamp = std::get_if<BorderClamp>(&stage)) {
      if (border_clamp->contains(reached)) continue;
      if (border_clamp->fill.empty())
        *border_clamp = {border_clamp->extent, border_.value_or(Border::constant),
                         background_of(info())};
    }
    if (last == Affine{}) stages.pop_back();
    entering = bounds_after(stage, reached);
    stages.insert(stages.end(), {stage, Affine{}});
  }
  check_reach(bounds_after(stages.back(), entering));
  return stages;
}

ArrayPtr LazyImage::resampled(const Extent& extent, double coarsest) const {
  ArrayInfo info = source_.front().array->info();
  info.extent = extent;
  check_limits(info, "the transformed image");

  Warp warp{.chain = simplified_stages(extent), .interpolation = interpolation_};
  const Affine back = affine_part(warp.chain);

  info.position = placement_after(warp.chain, info.position);
  const Triple shrinkage = shrinkage_of(back);
  const Level& level = coarsest_within(source_, shrinkage, coarsest);
  warp.to_source = snapped(onto(level).compose(std::get<Affine>(warp.chain.back())));
  warp.chain.pop_back();
  for (int a = 0; a <= kX && interpolation_ != Interpolation::nearest && antialias_; ++a)
    warp.widening[a] = std::max(snapped(shrinkage[a] / level.downsample[a], 1e-9), 1.0);
  return warped(level.array, warp, borders(), std::move(info));
}

ArrayPtr LazyImage::sample(Index pixels) const {
  Extent extent = info().extent;
  Index step = 1;
  for (; volume(extent) > pixels; step += 1 + step / 16) {
    for (const int a : kAxes) extent[a] = ceil_div(info().extent[a], step);
    if (volume(extent) <= pixels) break;
  }
  if (step == 1) return array_;
  Triple steps = {1, 1, 1};
  for (int a = info().first_axis(); a <= kX; ++a) steps[a] = static_cast<double>(step);
  LazyImage sparse = *this;
  sparse.interpolation_ = Interpolation::nearest;
  sparse.stages_.insert(sparse.stages_.begin(), Affine::scaling(steps));
  return sparse.resampled(extent, 1 / kSampleDetail);
}

std::vector<WarpStage> inverse_of(std::span<const WarpStage> stages) {
  std::vector<WarpStage> undo(stages.rbegin(), stages.rend());
  for (WarpStage& stage : undo) {
    if (auto* map = std::get_if<Affine>(&stage)) *map = map->inverse().value();
    if (auto* elastic = std::get_if<Elastic>(&stage)) *elastic = elastic->inverse();
  }
  return undo;
}

}  // namespace tilewise
