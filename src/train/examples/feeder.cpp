#include "train/examples/feeder.hpp"

#include <set>

#include "backend/device_array.hpp"
#include "core/fail.hpp"
#include "transform/geometry.hpp"
#include "transform/normalize.hpp"

namespace tilewise {
namespace {

using Effect = StepKind::Effect;

constexpr Index kLargestPrefetchedBatch = 16 * kMiB;
constexpr Index kWantedPerThread = 32 * kMiB;
// For readers of memory, or for the small jobs that look for tissue and check masks.
constexpr Index kReaderBytes = kMiB;
constexpr Index kSmallJobBytes = 12 * kMiB;
constexpr int kRandomDraws = 4;

Pipeline as_sequence(const Pipeline& pipeline) {
  const bool is_one = pipeline.step.name == Pipeline::kCompose && pipeline.probability == 1;
  return is_one ? pipeline : Pipeline{.members = {pipeline}};
}

Pipeline pipeline_for(const DataConfig& config, Feeder::Purpose purpose) {
  Pipeline pipeline = purpose == Feeder::Purpose::validation ? steps_for_validation(config.augment)
                                                             : as_sequence(config.augment);
  for (const Step& step : config.preprocess) pipeline.members.push_back({step});
  Step last = {"normalize", {{"mode", to_text(config.normalize.value_or(Normalization{}))}}};
  if (!config.mean.empty()) last.arguments.emplace("mean", config.mean);
  if (!config.std.empty()) last.arguments.emplace("std", config.std);
  pipeline.members.push_back({last});
  return pipeline;
}

std::string kind_of(const Picture& picture) {
  const ArrayInfo& info = picture.info();
  return text("{} {} {} {} {} {};", join(info.shape()), name_of(info.dtype), join(info.spacing()),
              join(picture.array()->tile().value_or(Extent{})),
              static_cast<int>(picture.array()->order()),
              info.sources.front().extension().string());
}

ArrayPtr loaded(const ArrayPtr& lazy, const std::shared_ptr<std::byte>& batch, Index number,
                const std::string& device) {
  if (!lazy) return nullptr;
  const ArrayInfo& info = lazy->info();
  return device_array(
      info, {info.view(batch.get() + number * bytes_of(lazy), info.box()), device, false}, batch);
}

// The slide's own tissue, moved as the slide is. Nothing if none of it is left.
std::optional<Cells> tissue_under(Draw draw, const Picture& slide, const Resources& resources) {
  std::erase_if(draw.steps,
                [](const Step& step) { return find_step(step.name).effect != Effect::moves; });
  const auto own = static_cast<double>(tissue_cell(slide.info()));
  const Picture moved =
      draw.mask(Picture(tissue_mask(slide, kUsualTissueThreshold))
                    .moved(Affine::covering({1, 1 / own, 1 / own}), slide.info().extent, {}));
  const Index cell = tissue_cell(moved.info());
  const Extent extent = {1, ceil_div(moved.info().extent[kY], cell),
                         ceil_div(moved.info().extent[kX], cell)};
  const ArrayPtr cells =
      moved.moved(Affine::covering(to_triple({1, cell, cell})), extent, {}).array();
  std::vector<std::byte> plane(volume(extent));
  run_job(resources, loading(*cells, plane.data()));
  if (std::ranges::max(plane) == std::byte{}) return std::nullopt;
  return Cells(cells->info().view(plane.data(), Box::of(extent)), cell, 1);
}

}  // namespace

Pipeline steps_for_validation(const Pipeline& augment) {
  Pipeline pipeline = as_sequence(augment);
  std::erase_if(pipeline.members, [](const Pipeline& member) {
    return member.is_group() || member.probability < 1 ||
           find_step(member.step.name).effect != Effect::converts;
  });
  return pipeline;
}

Feeder::Feeder(const TrainingConfig& config, const Examples& examples, Purpose purpose)
    : examples_(examples),
      purpose_(purpose),
      uses_tissue_(config.data.tissue),
      data_(std::make_shared<DataSet>(DataSet{.mask_fill = {config.loss.ignored()},
                                              .pipeline = pipeline_for(config.data, purpose),
                                              .seed = config.seed,
                                              .shuffle = purpose == Purpose::training})) {
  const float ignored = config.loss.ignored();
  const Geometry geometry = config.data.geometry;
  const auto image = [&examples, geometry](Index i) {
    const Picture stored = examples.image(i);
    check_sample(stored.info());
    return apply_geometry(stored, geometry);
  };
  const auto mask = [&examples, geometry, ignored, unit = mask_unit_](Index i) {
    const Picture stored = examples.mask(i);
    const Picture floats(normalize(stored.array(), stored, {}, {}, {*unit}));
    return apply_geometry(as_mask(floats, examples.image(i).info(), {ignored}, "its mask"),
                          geometry);
  };
  data_->images = {examples.count, image, examples.alike};
  if (examples.mask) data_->masks = {examples.count, mask, examples.alike};
  data_->names = examples.place;
  survey(config);
}

void Feeder::survey(const TrainingConfig& config) {
  std::set<std::string> seen;
  for (Index i = 0; i < data_->images.kinds(); ++i) {
    examples_.at(i, [&] {
      const std::string kind =
          kind_of(examples_.image(i)) + (examples_.mask ? kind_of(examples_.mask(i)) : "");
      if (!seen.insert(kind).second) return;
      kinds_.push_back(i);
      const Index mask_bytes = examples_.mask ? bytes_of(examples_.mask(i).array()) : 0;
      stored_bytes_ = std::max(stored_bytes_, bytes_of(examples_.image(i).array()) + mask_bytes);
      const Picture image = data_->images[i];
      if (uses_tissue_) survey_tissue(image, kUsualTissueThreshold);
      if (examples_.mask && data_->masks[i].info().channels != data_->masks[0].info().channels)
        fail(Fault::usage, "its mask has other channels than the first; save all alike");
    });
  }
  for_each_extreme([&](const DataSet::Sample& sample) {
    const ArrayInfo& info = sample.image->info();
    if (seen.insert(text("{} {} {}", info.rank, join(info.extent), info.channels)).second)
      shapes_.push_back({info, sample.source});
    sample_bytes_ = std::max(sample_bytes_, bytes_of(sample.image) + bytes_of(sample.mask));
  });

  const auto batch = static_cast<int>(std::min(config.batch_size, examples_.count));
  const bool can_share = shapes_.size() == 1 && !uses_tissue_;
  const bool must_share =
      purpose_ == Purpose::training && config.model.batch_norm == ModelConfig::BatchNorm::train;
  if (must_share && !can_share && batch > 1) {
    fail(
        Fault::usage,
        R"({}: batch norm in training mode needs samples of one size, without tissue; use batch_size = 1 with accumulate, or batch_norm = "frozen")",
        config.where("batch_size"));
  }
  most_together_ =
      can_share && (must_share || sample_bytes_ <= kLargestPrefetchedBatch / batch) ? batch : 1;
  limit(batch, false);
}

void Feeder::limit(Index most, bool in_slabs) {
  together_ = static_cast<int>(std::min<Index>(most_together_, most));
  prefetches_ = !uses_tissue_ && !in_slabs && sample_bytes_ <= kLargestPrefetchedBatch / together_;
}

void Feeder::for_each_extreme(const std::function<void(const DataSet::Sample&)>& visit) const {
  std::map<std::string, Draw> draws;
  for (const Draw& draw : data_->pipeline.extremes()) draws.emplace(draw.to_text(), draw);
  for (int i = 0; i < kRandomDraws; ++i) {
    const Draw draw = data_->pipeline.draw(0, 0, i);
    draws.emplace(draw.to_text(), draw);
  }
  for (const Index example : kinds_) {
    for (const auto& [words, draw] : draws) visit(data_->central_sample(example, draw));
  }
}

Feed Feeder::feed_of(std::span<const DataSet::Sample> samples) const {
  Feed feed;
  for (const DataSet::Sample& sample : samples) {
    if (sample.image->info().extent != samples.front().image->info().extent)
      fail(Fault::usage,
           "batch_size: the augmentation makes samples of several sizes; end it with a crop");
    feed.examples.push_back(sample.source);
    feed.images.push_back(sample.image);
    if (sample.mask) feed.masks.push_back(sample.mask);
    std::ranges::copy(examples_.values_of(sample.source), std::back_inserter(feed.values));
  }
  return feed;
}

Index Feeder::largest_batch() const {
  return prefetches_ ? Loader::batch_bytes(together_, sample_bytes_) : 0;
}

// The one in use, and the one that takes its place.
Index Feeder::batch_bytes() const { return 2 * largest_batch(); }

Index Feeder::least_bytes(int threads) const {
  if (prefetches_) {
    DataSet kinds = *data_;
    kinds.images = {std::ssize(kinds_), [&](Index i) { return data_->images[kinds_[i]]; }, false};
    if (examples_.mask)
      kinds.masks = {std::ssize(kinds_), [&](Index i) { return data_->masks[kinds_[i]]; }, false};
    return Loader::least_bytes(kinds) + batch_bytes() + kReaderBytes;
  }
  Index least = 0;
  for_each_extreme([&](const DataSet::Sample& sample) {
    const Box all = sample.image->info().box();
    FeedJob job({.memory = 1, .threads = threads}, feed_of({&sample, 1}), {all, all}, 0);
    least = std::max(least, together_ * job.least_bytes());
    if (!uses_tissue_) return;
    const auto survey = survey_tissue(data_->images[sample.source], kUsualTissueThreshold);
    least = std::max(least, smallest_budget({.threads = 1}, measuring(survey)));
  });
  return least + least / 4 + kSmallJobBytes;  // Some draw may need more than the extreme ones.
}

Index Feeder::wanted_bytes(int threads) const {
  return threads * kWantedPerThread + 5 * batch_bytes();
}

Effort Feeder::effort_per_pixel() const {
  if (prefetches_) return {};
  const DataSet::Sample sample = data_->central_sample(0, data_->pipeline.draw(0, 0, 0));
  const Box all = sample.image->info().box();
  return FeedJob({.memory = kGiB, .threads = 1}, feed_of({&sample, 1}), {all, all}, 0)
      .effort_per_pixel();
}

Feeder::Cursor::Cursor(const Feeder& feeder, Index epoch, std::vector<Interval> feeds,
                       const Resources& resources, const std::optional<Loader::GpuRoom>& gpu)
    : feeder_(feeder), epoch_(epoch), feeds_(std::move(feeds)), resources_(resources) {
  if (!feeder.prefetches_) return;
  Resources own = resources;
  own.memory -= feeder.batch_bytes() + (resources_.memory = kReaderBytes);
  loader_.emplace(feeder.data_,
                  Loader::Order{epoch, std::ssize(feeds_), [this](Index i) { return feeds_[i]; }},
                  own, gpu);
}

Feed Feeder::Cursor::next() {
  const DataSet& data = *feeder_.data_;
  std::vector<DataSet::Sample> samples;
  if (loader_) {
    Batch batch = loader_->next(resources_.cancelled).value();
    std::ranges::for_each(batch.warnings, resources_.on_warning);
    const std::string device = batch.place == Place::host ? "cpu" : resources_.device;
    for (const DataSet::Sample& lazy : batch.samples) {
      const Index i = std::ssize(samples);
      samples.push_back({.source = lazy.source,
                         .image = loaded(lazy.image, batch.images, i, device),
                         .mask = loaded(lazy.mask, batch.masks, i, device)});
    }
  }
  const Interval places = feeds_.at(taken_++);
  for (Index i = places.begin; !loader_ && i < places.end; ++i)
    samples.push_back(data.sample(epoch_, i, {}));
  Feed feed = feeder_.feed_of(samples);
  if (!feeder_.uses_tissue_) return feed;
  const DataSet::Sample& only = samples.front();
  feed.tissue = tissue_under(data.pipeline.draw(data.seed, epoch_, only.index),
                             data.images[only.source], resources_);
  if (!feed.tissue)
    resources_.on_warning(
        text("{}: it shows no tissue, so all of it is used", data.name_of(only.source)));
  return feed;
}

}  // namespace tilewise
