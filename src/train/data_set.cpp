#include "train/data_set.hpp"

#include <bit>

#include "core/parse.hpp"
#include "transform/geometry.hpp"
#include "transform/tissue.hpp"

namespace tilewise {
namespace {

// A Feistel network permutes a power of four, and is repeated until it lands within the count.
Index shuffled(Index place, Index count, Dice dice) {
  constexpr int kRounds = 8;
  const int half = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2;
  const Index side = Index{1} << half;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const Index low = place % side;
      place = low * side + ((place / side) ^ dice[round][low].below(side));
    }
  } while (place >= count);
  return place;
}

Extent patch_extent(const DataSet::Patches& patches, const ArrayInfo& info) {
  const std::vector<Index>& size = patches.size;
  if ((size.size() != 1 && std::ssize(size) != info.rank) || std::ranges::min(size) < 1) {
    fail(Fault::usage, "patch {}: give a side of 1 or more, or one for each of the {} axes",
         join(size), info.rank);
  }
  Extent extent = {1, 1, 1};
  for (int i = 0; i < info.rank; ++i) extent[kX - i] = size[i % size.size()];
  return extent;
}

Triple patch_zoom(const DataSet::Patches& patches, const ArrayInfo& info) {
  return patches.mpp.empty() ? Triple{1, 1, 1} : factors_for_spacing(info, patches.mpp, "mpp");
}

std::string name_of(const Picture& image, Index source) {
  const auto& files = image.info().sources;
  return files.empty() ? text("images[{}]", source)
                       : text("images[{}] ({})", source, files.front().string());
}

// From 0 to the side, along each axis.
Triple point_in_tissue(const Picture& slide, double threshold, Dice dice, const JobRunner& run) {
  const Survey<Tissue> survey = survey_tissue(slide, threshold);
  if (!survey.known()) run([&](Job& job) { return [measure = survey.open(job)] { measure(); }; });
  if (survey.known()->count == 0)
    fail(Fault::usage, "it shows no tissue; leave it out, or do not ask for tissue");
  Triple point = to_triple(survey.known()->random_cell(dice["cell"]));
  for (const int a : {kY, kX})
    point[a] = (point[a] + dice[a].uniform()) * static_cast<double>(tissue_cell(slide.info()));
  return point;
}

// In the scaled image. A patch stays within it, or is centred on it if it is the larger.
Point patch_origin(const Extent& scaled, const Extent& patch, std::optional<Triple> centre,
                   Dice dice) {
  Point origin{};
  for (const int a : kAxes) {
    const Index slack = scaled[a] - patch[a];
    const Index wanted = centre ? static_cast<Index>((*centre)[a]) - patch[a] / 2
                                : dice[a].below(std::max<Index>(slack, 0) + 1);
    origin[a] = slack < 0 ? slack / 2 : std::clamp<Index>(wanted, 0, slack);
  }
  return origin;
}

}  // namespace

void DataSet::check() const {
  if (images.empty()) fail(Fault::usage, "images: give at least one");
  if (!masks.empty() && masks.size() != images.size())
    fail(Fault::usage, "masks: there are {}; give one for each of the {} images", masks.size(),
         images.size());
  if (patches && patches->count < 1)
    fail(Fault::usage, "length {}: give 1 or more", patches->count);
  for (Index i = 0; i < std::ssize(images); ++i) {
    const ArrayInfo& info = images[i].info();
    if (!masks.empty()) check_mask(masks[i].info(), info, text("masks[{}]", i));
    if (!patches) continue;
    naming(name_of(images[i], i), [&] {
      patch_extent(*patches, info);
      patch_zoom(*patches, info);
      if (patches->tissue_threshold) survey_tissue(images[i], *patches->tissue_threshold);
    });
  }
}

DataSet::Sample DataSet::sample(Index epoch, Index place, const JobRunner& run) const {
  const Dice of_epoch = Dice(seed)["samples"][epoch];
  Sample sample;
  sample.index = shuffle && !patches ? shuffled(place, size(), of_epoch["order"]) : place;
  const Dice dice = of_epoch[sample.index];
  sample.source = patches ? dice["image"].below(std::ssize(images)) : sample.index;
  const Picture& whole = images[sample.source];

  return naming(name_of(whole, sample.source), [&] {
    std::function<Picture(const Picture&)> frame = std::identity{};
    if (patches) {
      const Triple zoom = patch_zoom(*patches, whole.info());
      const Extent extent = patch_extent(*patches, whole.info());
      std::optional<Triple> centre;
      if (const auto threshold = patches->tissue_threshold)
        centre = Affine::scaling(zoom)(point_in_tissue(whole, *threshold, dice, run));
      const Triple origin =
          to_triple(patch_origin(scale(whole, zoom, {}).info().extent, extent, centre, dice));
      for (const int a : kAxes) sample.origin[a] = origin[a] / zoom[a];
      // A move and not a crop, so that a rotation finds more of the slide in the corners.
      frame = [=](const Picture& picture) {
        return scale(picture, zoom, {}).moved(Affine::shifting(origin), extent, {});
      };
    }
    const Draw draw = pipeline.draw(seed, epoch, sample.index);
    sample.image = draw.image(frame(whole), whole).array();
    if (!masks.empty())
      sample.mask = draw.mask(frame(masks[sample.source].marked(mask_fill, true)), {}).array();
    return sample;
  });
}

}  // namespace tilewise
