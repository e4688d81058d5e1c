#include "objects/methods/regions.hpp"

#include "base/error.hpp"
#include "objects/distance_transform.hpp"

namespace tilewise::objects {
namespace {

constexpr double kImageReach = 256;
constexpr double kVolumeReach = 64;

// Calls `visit(first, length, label)` for each run of a label in a box.
template <class Visit>
void for_each_label_run(const Dense<std::int32_t>& labels, const Box& box, Visit visit) {
  constexpr Index kWidth = kPitch / 4;
  for_each_row(box, [&](Index z, Index y) {
    for (Index left = box[kX].begin; left < box[kX].end; left += kWidth) {
      encode_row(labels.at({z, y, left}), std::min(kWidth, box[kX].end - left),
                 [&](Index x, Index length, std::int32_t label) {
                   visit(Point{z, y, left + x}, length, label);
                 });
    }
  });
}

}  // namespace

Reach::Reach(const MethodArguments& given)
    : pixels(static_cast<Index>(
          given.number("reach", given.fields.rank == 3 ? kVolumeReach : kImageReach))),
      sides{} {
  const Triple spacing = relative_spacing(given.fields);
  for (const int a : kAxes)
    sides[a] = static_cast<Index>(std::ceil(static_cast<double>(pixels) / spacing[a]));
}

Box Regions::Region::box(const Point& origin) const {
  Box result;
  for (const int a : kAxes) result[a] = {origin[a] + low[a], origin[a] + high[a]};
  return result;
}

Index Regions::bytes_for(const Box& window) {
  if (window.volume() > INT32_MAX / 2)
    throw UsageError(option("objects"), "this reach gives windows of over 2^30 pixels")
        .with_hint("give a shorter one");
  return std::min(window.volume(), kMostCorePixels) * Index{sizeof(Region)};
}

Regions::Regions(const Block& block, const Dense<std::int32_t>& labels, const Dense<float>& scores,
                 const Dense<std::int32_t>& slots, Arena& arena)
    : block_(block), labels_(labels), slots_(slots) {
  std::ranges::fill(slots.all(), -1);
  Region* const regions = arena.take<Region>(block.core).data;
  std::int32_t count = 0;
  for_each_label_run(labels, block.core, [&](const Point&, Index, std::int32_t seed) {
    if (slots[seed] < 0) regions[slots[seed] = count++] = {seed};
  });
  regions_ = {regions, static_cast<size_t>(count)};
  for_each_label_run(
      labels, block.window, [&](const Point& first, Index length, std::int32_t seed) {
        if (slots[seed] < 0) return;
        Region& region = regions[slots[seed]];
        const Box run = Box::at(first, {1, 1, length}).shifted(labels.box.origin(), -1);
        for (const int a : kAxes) {
          region.low[a] = std::min(region.low[a], static_cast<std::int16_t>(run[a].begin));
          region.high[a] = std::max(region.high[a], static_cast<std::int16_t>(run[a].end));
        }
        region.pixels += static_cast<std::int32_t>(length);
        for (Index i = 0; i < length && scores.data != nullptr; ++i)
          region.scores += scores.at(first)[i];
      });
}

void Regions::erase(const Region& region) const {
  const Box box = box_of(region);
  for_each_row(box, [&](Index z, Index y) {
    std::int32_t* const row = labels_.at({z, y, box[kX].begin});
    std::replace(row, row + box[kX].size(), region.seed, 0);
  });
}

bool Regions::fit(const ObjectMap& map, const Reach& reach,
                  const std::function<Extent(const Region&)>& margin_of) const {
  const Tiling& tiling = map.tiling();
  for (const Region& region : regions_) {
    const Box box = box_of(region);
    const Box needed = intersect(tiling.grown(box, margin_of(region)), tiling.image());
    if (!block_.is_widest && !block_.window.contains(needed)) return false;
  }
  for (const Region& region : regions_) {
    const Box box = box_of(region);
    if (std::ranges::all_of(kAxes, [&](int a) { return box[a].size() <= reach.sides[a]; }))
      continue;
    if (region.pixels < map.rules().pixels.end)
      fail_past_reach(labels_.point_of(region.seed), tiling.rank(), reach.pixels, true);
    erase(region);
  }
  return true;
}

BlockObjects Regions::objects(const Box& image,
                              std::function<std::int32_t(Index seed)> class_of) const {
  return {labels_, [*this, image, class_of = std::move(class_of)](std::int32_t seed) {
            const Region& region = regions_[slots_[seed]];
            return Part{.id = Tiling::raster_index(labels_.point_of(seed), image.extent()),
                        .label = class_of(seed),
                        .score = static_cast<float>(region.scores / region.pixels)};
          }};
}

}  // namespace tilewise::objects
