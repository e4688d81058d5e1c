#include "train/data/data_set.hpp"

#include <bit>

#include "backend/device_array.hpp"
#include "base/parse.hpp"
#include "pipeline/transfer.hpp"
#include "transform/colour/colour.hpp"
#include "transform/geometry/geometry.hpp"
#include "transform/imputation.hpp"

namespace tilewise {
namespace {

// A Feistel network permutes a power of four, and is repeated until it lands within the count.
Index shuffled(Index position, Index count, RandomKey key) {
  constexpr int kRounds = 8;
  const int half = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2;
  const Index side = Index{1} << half;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const Index low = position % side;
      position = low * side + ((position / side) ^ key[round][low].below(side));
    }
  } while (position >= count);
  return position;
}

Extent patch_extent(const DataSet::Patches& patches, const ArrayInfo& info) {
  const std::vector<Index>& size = patches.size;
  if ((size.size() != 1 && std::ssize(size) != info.rank) || std::ranges::min(size) < 1) {
    throw UsageError(text("patch {}", join(size)),
                     "give a size of 1 or more, or one for each of the {} axes", info.rank);
  }
  Extent extent = {1, 1, 1};
  for (int i = 0; i < info.rank; ++i) extent[kX - i] = size[i % size.size()];
  return extent;
}

Triple patch_zoom(const DataSet::Patches& patches, const ArrayInfo& info) {
  return patches.mpp.empty() ? Triple{1, 1, 1} : factors_for_spacing(info, patches.mpp, "mpp");
}

// In the scaled image. A patch stays within it, or is centred on it if it is the larger.
Point patch_origin(const Extent& scaled, const Extent& patch, std::optional<Triple> centre,
                   RandomKey key) {
  Point origin{};
  for (const int a : kAxes) {
    const Index slack = scaled[a] - patch[a];
    const Index wanted = centre ? static_cast<Index>((*centre)[a]) - patch[a] / 2
                                : key[a].below(std::max<Index>(slack, 0) + 1);
    origin[a] = slack < 0 ? slack / 2 : std::clamp<Index>(wanted, 0, slack);
  }
  return origin;
}

// Where there is no label, or no pixel to learn from, a mask must not say class 0.
void check_mask_fill(const DataSet& data, Index source) {
  const ArrayInfo image = data.images[source].info();
  const ArrayInfo mask = data.masks[source].info();
  if (!data.mask_fill.empty() || !mask.background.empty()) return;
  if (image.no_data || (image.alpha == Alpha::mask && !image.is_mask_hidden))
    throw UsageError("it has no-data pixels").with_hint("give their label with mask_fill");
  if (!lies_within(image, matching(image, mask), mask))
    throw UsageError("its mask covers only a part of it")
        .with_hint("give the rest's label with mask_fill");
}

// A patch lies round `centre`, which counts from the image's corner, or else at random.
DataSet::Sample make_sample(const DataSet& data, Index source, const AugmentParams& draw,
                            std::optional<Triple> centre, RandomKey key) {
  const LazyImage whole = data.images[source];
  DataSet::Sample sample{.source = source};
  std::function<LazyImage(const LazyImage&)> frame = std::identity{};
  if (data.patches) {
    const Triple zoom = patch_zoom(*data.patches, whole.info());
    const Extent extent = patch_extent(*data.patches, whole.info());
    if (centre) centre = Affine::scaling(zoom)(*centre);
    const Triple origin = to_triple(
        patch_origin(scale(whole.with_new_chain(), zoom, {}).info().extent, extent, centre, key));
    for (const int a : kAxes) sample.origin[a] = origin[a] / zoom[a];
    // A move and not a crop, so that a rotation finds more of the slide in the corners.
    frame = [=](const LazyImage& lazy_image) {
      return scale(lazy_image, zoom, {}).transformed(Affine::shifting(origin), extent, {});
    };
  }
  const ArrayPtr image = draw.patch(frame(whole.with_new_chain()), whole).array();
  sample.image = imputed(without_mask(image));
  if (data.masks.empty()) return sample;
  const LazyImage mask = as_mask(data.masks[source], whole.info(), data.mask_fill, "its mask");
  sample.mask = without_mask(draw.mask(frame(mask)).array());
  if (!mask.info().background.empty()) sample.mask = masked_where_invalid(sample.mask, image);
  return sample;
}

Index least_bytes(const JobPlanner& plan) { return min_budget({.threads = 1}, plan); }

// Only the conversions of a draw fit anything.
AugmentParams conversions_of(AugmentParams draw) {
  std::erase_if(draw.steps, [](const Step& step) {
    return find_step(step.name).effect != StepKind::Effect::conversion;
  });
  return draw;
}

}  // namespace

ImageList::ImageList(std::vector<LazyImage> all)
    : count_(std::ssize(all)),
      make_([kept = std::make_shared<const std::vector<LazyImage>>(std::move(all))](Index i) {
        return (*kept)[i];
      }) {}

JobPlanner load_job(const Array& array, std::byte* pixels, MemorySpace space) {
  return [&array, pixels, space](Job& job) {
    const ArrayInfo& info = array.info();
    const DevicePixels target = {info.view(pixels, info.box()),
                                 space == MemorySpace::host ? "cpu" : job.resources().device,
                                 false};
    return plan_transfer(job, array, device_sink(job, info, target), "loading");
  };
}

std::string DataSet::name_of(Index source) const {
  if (names) return names(source);
  const auto files = images[source].info().sources;
  return files.empty() ? text("images[{}]", source)
                       : text("images[{}] ({})", source, files.front().string());
}

void DataSet::check() const {
  if (images.empty()) throw UsageError("images: give at least one");
  if (!masks.empty() && masks.size() != images.size())
    throw UsageError("masks: there are {}", masks.size())
        .with_hint("give one for each of the {} images", images.size());
  if (patches && patches->count < 1)
    throw UsageError(text("length {}", patches->count), "give 1 or more");
  for (Index i = 0; i < images.representative_count(); ++i) {
    const ArrayInfo info = images[i].info();
    with_error_context(name_of(i), [&] { check_sample(info); });
    if (!masks.empty()) {
      as_mask(masks[i], info, mask_fill, text("masks[{}]", i));
      with_error_context(name_of(i), [&] { check_mask_fill(*this, i); });
    }
    if (!patches) continue;
    with_error_context(name_of(i), [&] {
      patch_extent(*patches, info);
      patch_zoom(*patches, info);
      if (patches->tissue_threshold) tissue_statistic(images[i], *patches->tissue_threshold);
    });
  }
}

std::shared_ptr<const Tissue> DataSet::tissue_of(Index source, const JobRunner& run) const {
  const LazyStatistic<Tissue> statistic =
      tissue_statistic(images[source], *patches->tissue_threshold);
  if (!statistic.cached()) run(measuring_job(statistic));
  if (statistic.cached()->count == 0)
    throw UsageError("it shows no tissue").with_hint("leave it out, or turn tissue off");
  return statistic.cached();
}

DataSet::Sample DataSet::sample(Index epoch, Index position, const JobRunner& run) const {
  const RandomKey of_epoch = RandomKey(seed)["samples"][epoch];
  const Index index =
      shuffle && !patches ? shuffled(position, size(), of_epoch["order"]) : position;
  const RandomKey key = of_epoch[index];
  const Index source = patches ? key["image"].below(images.size()) : index;
  return with_error_context(name_of(source), [&] {
    std::optional<Triple> centre;
    if (patches && patches->tissue_threshold) {
      const auto cell = static_cast<double>(tissue_cell(images[source].info()));
      centre = to_triple(tissue_of(source, run)->random_cell(key["cell"]));
      for (const int a : {kY, kX}) (*centre)[a] = ((*centre)[a] + key[a].uniform()) * cell;
    }
    Sample sample = make_sample(*this, source, pipeline.draw(seed, epoch, index), centre, key);
    sample.index = index;
    return sample;
  });
}

DataSet::Sample DataSet::central_sample(Index source, const AugmentParams& draw) const {
  const Triple centre = Affine::scaling({0.5, 0.5, 0.5})(to_triple(images[source].info().extent));
  return with_error_context(name_of(source),
                            [&] { return make_sample(*this, source, draw, centre, RandomKey(0)); });
}

void check_sample(const ArrayInfo& info) {
  check_axes(info);
  if (info.time.count > 1)
    throw UsageError("it has {} time points, and a sample has one", info.time.count)
        .with_hint("choose it with {}, or name other {}", option("time"), option("axes"));
}

Index min_job_bytes(const DataSet& data) {
  const std::vector<AugmentParams> draws = data.pipeline.extremes();
  Index least = 0;
  for (Index source = 0; source < data.images.representative_count(); ++source) {
    if (data.patches && data.patches->tissue_threshold) {
      const auto statistic = tissue_statistic(data.images[source], *data.patches->tissue_threshold);
      least = std::max(least, least_bytes(measuring_job(statistic)));
    }
    for (const AugmentParams& draw : draws) {
      const DataSet::Sample sample = data.central_sample(source, draw);
      for (const ArrayPtr& array : {sample.image, sample.mask}) {
        if (array) least = std::max(least, least_bytes(load_job(*array, nullptr)));
      }
    }
  }
  return least;
}

std::vector<std::string> prepare(const DataSet& data, const Resources& resources) {
  std::vector<std::string> warnings;
  const std::vector<AugmentParams> draws = data.pipeline.extremes();
  for (Index source = 0; source < data.images.size(); ++source) {
    const auto run = [&](const JobPlanner& plan) {
      for (const std::string& warning : run_job(resources, plan).warnings) {
        const std::string named = text("{}: {}", data.name_of(source), warning);
        if (std::ranges::count(warnings, named) == 0) warnings.push_back(named);
      }
    };
    with_error_context(data.name_of(source), [&] {
      if (data.patches && data.patches->tissue_threshold) data.tissue_of(source, run);
      std::vector<std::string> done = {""};
      for (const AugmentParams& draw : draws) {
        const AugmentParams fitted = conversions_of(draw);
        if (std::ranges::count(done, fitted.to_text()) > 0) continue;
        done.push_back(fitted.to_text());
        const ArrayPtr corner = crop(fitted.image(data.images[source]).array(), Box::of({1, 1, 1}));
        Pixel pixel(corner->info().pixel_bytes());
        run(load_job(*corner, pixel.data()));
      }
    });
  }
  return warnings;
}

}  // namespace tilewise
