#include "train/examples/batch_producer.hpp"

#include <set>

#include "backend/device_array.hpp"
#include "base/error.hpp"
#include "pipeline/run.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/geometry/border.hpp"
#include "transform/geometry/geometry.hpp"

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

Pipeline pipeline_for(const DataConfig& config, BatchProducer::Purpose purpose) {
  Pipeline pipeline = purpose == BatchProducer::Purpose::validation
                          ? steps_for_validation(config.augment)
                          : as_sequence(config.augment);
  for (const Step& step : config.preprocess) pipeline.members.push_back({step});
  Step last = {"normalize", {{"mode", to_text(config.normalize.value_or(Normalization{}))}}};
  if (!config.mean.empty()) last.arguments.emplace("mean", config.mean);
  if (!config.std.empty()) last.arguments.emplace("std", config.std);
  pipeline.members.push_back({last});
  return pipeline;
}

std::string kind_of(const LazyImage& lazy_image) {
  const ArrayInfo& info = lazy_image.info();
  return text("{} {} {} {} {} {};", join(info.shape()), name_of(info.dtype), join(info.spacing()),
              join(lazy_image.array()->tile().value_or(Extent{})),
              static_cast<int>(lazy_image.array()->order()),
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
std::optional<OwnedMask> tissue_under(AugmentParams draw, const LazyImage& slide,
                                      const Resources& resources) {
  std::erase_if(draw.steps,
                [](const Step& step) { return find_step(step.name).effect != Effect::geometric; });
  const auto own = static_cast<double>(tissue_cell(slide.info()));
  const LazyImage moved =
      draw.mask(LazyImage(tissue_mask(slide, kDefaultTissueThreshold))
                    .transformed(Affine::covering({1, 1 / own, 1 / own}), slide.info().extent, {}));
  const Index cell = tissue_cell(moved.info());
  const Extent extent = {1, ceil_div(moved.info().extent[kY], cell),
                         ceil_div(moved.info().extent[kX], cell)};
  const ArrayPtr cells =
      moved.transformed(Affine::covering(to_triple({1, cell, cell})), extent, {}).array();
  std::vector<std::byte> plane(volume(extent));
  run_job(resources, load_job(*cells, plane.data()));
  if (std::ranges::max(plane) == std::byte{}) return std::nullopt;
  return OwnedMask(cells->info().view(plane.data(), Box::of(extent)), cell, 1);
}

}  // namespace

Pipeline steps_for_validation(const Pipeline& augment) {
  Pipeline pipeline = as_sequence(augment);
  std::erase_if(pipeline.members, [](const Pipeline& member) {
    return member.is_group() || member.probability < 1 ||
           find_step(member.step.name).effect != Effect::conversion;
  });
  return pipeline;
}

BatchProducer::BatchProducer(const TrainingConfig& config, const Examples& examples,
                             Purpose purpose)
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
    const LazyImage stored = examples.image(i);
    check_sample(stored.info());
    return apply_geometry(stored, geometry);
  };
  const auto mask = [&examples, geometry, ignored, unit = mask_unit_](Index i) {
    const LazyImage stored = examples.mask(i);
    const LazyImage floats(normalize(stored.array(), stored, {}, {}, {*unit}));
    return apply_geometry(as_mask(floats, examples.image(i).info(), {ignored}, "its mask"),
                          geometry);
  };
  data_->images = {examples.count, image, examples.is_uniform};
  if (examples.mask) data_->masks = {examples.count, mask, examples.is_uniform};
  data_->names = examples.location;
  scan_examples(config);
}

void BatchProducer::scan_examples(const TrainingConfig& config) {
  std::set<std::string> seen;
  for (Index i = 0; i < data_->images.representative_count(); ++i) {
    examples_.with_context(i, [&] {
      const std::string kind =
          kind_of(examples_.image(i)) + (examples_.mask ? kind_of(examples_.mask(i)) : "");
      if (!seen.insert(kind).second) return;
      representatives_.push_back(i);
      const Index mask_bytes = examples_.mask ? bytes_of(examples_.mask(i).array()) : 0;
      stored_bytes_ = std::max(stored_bytes_, bytes_of(examples_.image(i).array()) + mask_bytes);
      const LazyImage image = data_->images[i];
      if (uses_tissue_) tissue_statistic(image, kDefaultTissueThreshold);
      if (examples_.mask && data_->masks[i].info().channels != data_->masks[0].info().channels)
        throw UsageError("its mask has other channels than the first").with_hint("save all alike");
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
    throw UsageError(config.where("batch_size"),
                     "batch norm in training mode needs samples of one size, without tissue")
        .with_hint(R"(use batch_size = 1 with accumulate, or batch_norm = "frozen")");
  }
  max_micro_batch_size_ =
      can_share && (must_share || sample_bytes_ <= kLargestPrefetchedBatch / batch) ? batch : 1;
  limit(batch, false);
}

void BatchProducer::limit(Index max_size, bool is_sharded) {
  micro_batch_size_ = static_cast<int>(std::min<Index>(max_micro_batch_size_, max_size));
  prefetches_ =
      !uses_tissue_ && !is_sharded && sample_bytes_ <= kLargestPrefetchedBatch / micro_batch_size_;
}

void BatchProducer::for_each_extreme(
    const std::function<void(const DataSet::Sample&)>& visit) const {
  std::map<std::string, AugmentParams> draws;
  for (const AugmentParams& draw : data_->pipeline.extremes()) draws.emplace(draw.to_text(), draw);
  for (int i = 0; i < kRandomDraws; ++i) {
    const AugmentParams draw = data_->pipeline.draw(0, 0, i);
    draws.emplace(draw.to_text(), draw);
  }
  for (const Index example : representatives_) {
    for (const auto& [words, draw] : draws) visit(data_->central_sample(example, draw));
  }
}

SampleBatch BatchProducer::micro_batch_of(std::span<const DataSet::Sample> samples) const {
  SampleBatch micro_batch;
  for (const DataSet::Sample& sample : samples) {
    if (sample.image->info().extent != samples.front().image->info().extent)
      throw UsageError("batch_size: the augmentation makes samples of several sizes")
          .with_hint("end it with a crop");
    micro_batch.examples.push_back(sample.source);
    micro_batch.images.push_back(sample.image);
    if (sample.mask) micro_batch.masks.push_back(sample.mask);
    std::ranges::copy(examples_.values_of(sample.source), std::back_inserter(micro_batch.values));
  }
  return micro_batch;
}

Index BatchProducer::largest_batch() const {
  return prefetches_ ? Loader::batch_bytes(micro_batch_size_, sample_bytes_) : 0;
}

// The one in use, and the one that takes its place.
Index BatchProducer::batch_bytes() const { return 2 * largest_batch(); }

Index BatchProducer::min_bytes(int threads) const {
  if (prefetches_) {
    DataSet kinds = *data_;
    kinds.images = {std::ssize(representatives_),
                    [&](Index i) { return data_->images[representatives_[i]]; }, false};
    if (examples_.mask)
      kinds.masks = {std::ssize(representatives_),
                     [&](Index i) { return data_->masks[representatives_[i]]; }, false};
    return Loader::min_bytes(kinds) + batch_bytes() + kReaderBytes;
  }
  Index least = 0;
  for_each_extreme([&](const DataSet::Sample& sample) {
    const Box all = sample.image->info().box();
    ReaderJob job({.memory = 1, .threads = threads}, micro_batch_of({&sample, 1}), {all, all}, 0);
    least = std::max(least, micro_batch_size_ * job.min_bytes());
    if (!uses_tissue_) return;
    const auto statistic = tissue_statistic(data_->images[sample.source], kDefaultTissueThreshold);
    least = std::max(least, min_budget({.threads = 1}, measuring_job(statistic)));
  });
  return least + least / 4 + kSmallJobBytes;  // Some draw may need more than the extreme ones.
}

Index BatchProducer::max_bytes(int threads) const {
  return threads * kWantedPerThread + 5 * batch_bytes();
}

WorkEstimate BatchProducer::work_estimate_per_pixel() const {
  if (prefetches_) return {};
  const DataSet::Sample sample = data_->central_sample(0, data_->pipeline.draw(0, 0, 0));
  const Box all = sample.image->info().box();
  return ReaderJob({.memory = kGiB, .threads = 1}, micro_batch_of({&sample, 1}), {all, all}, 0)
      .work_estimate_per_pixel();
}

BatchProducer::Cursor::Cursor(const BatchProducer& producer, Index epoch,
                              std::vector<Interval> micro_batches, const Resources& resources,
                              const std::optional<Loader::GpuMemory>& gpu)
    : batch_producer_(producer),
      epoch_(epoch),
      micro_batches_(std::move(micro_batches)),
      resources_(resources) {
  if (!producer.prefetches_) return;
  Resources own = resources;
  own.memory -= producer.batch_bytes() + (resources_.memory = kReaderBytes);
  loader_.emplace(producer.data_,
                  Loader::BatchPlan{epoch, std::ssize(micro_batches_),
                                    [this](Index i) { return micro_batches_[i]; }},
                  own, gpu);
}

SampleBatch BatchProducer::Cursor::next() {
  const DataSet& data = *batch_producer_.data_;
  std::vector<DataSet::Sample> samples;
  if (loader_) {
    Batch batch = loader_->next(resources_.cancelled).value();
    std::ranges::for_each(batch.warnings, resources_.on_warning);
    const std::string device = batch.space == MemorySpace::host ? "cpu" : resources_.device;
    for (const DataSet::Sample& lazy : batch.samples) {
      const Index i = std::ssize(samples);
      samples.push_back({.source = lazy.source,
                         .image = loaded(lazy.image, batch.images, i, device),
                         .mask = loaded(lazy.mask, batch.masks, i, device)});
    }
  }
  const Interval places = micro_batches_.at(taken_++);
  for (Index i = places.begin; !loader_ && i < places.end; ++i)
    samples.push_back(data.sample(epoch_, i, {}));
  SampleBatch micro_batch = batch_producer_.micro_batch_of(samples);
  if (!batch_producer_.uses_tissue_) return micro_batch;
  const DataSet::Sample& only = samples.front();
  micro_batch.tissue = tissue_under(data.pipeline.draw(data.seed, epoch_, only.index),
                                    data.images[only.source], resources_);
  if (!micro_batch.tissue)
    resources_.on_warning(
        text("{}: it shows no tissue, so all of it is used", data.name_of(only.source)));
  return micro_batch;
}

ReaderJob::ReaderJob(const Resources& resources, const SampleBatch& micro_batch,
                     const std::array<Box, 2>& regions, float ignored) {
  for (const bool low_memory : {false, true}) {
    readers_ = {};
    Job& job = job_.emplace(resources, low_memory);
    const WorkEstimate work = job.cost_estimator().measure_nested([&] {
      for (const ArrayPtr& image : micro_batch.images)
        readers_[0].push_back(open_with_border(*image, job, regions[0], Border::constant, 0));
    });
    for (const ArrayPtr& mask : micro_batch.masks)
      readers_[1].push_back(open_with_border(*mask, job, regions[1], Border::constant, ignored));
    work_estimate_ =
        work * (1 / static_cast<double>(regions[0].volume() * std::ssize(micro_batch.images)));
    if (min_bytes() <= resources.memory) break;
  }
}

std::vector<std::vector<Reader*>> ReaderJob::start() {
  if (min_bytes() > job_->budget().limit())
    throw BudgetTooSmall(job_->budget().limit(), min_bytes());
  job_->budget().resolve();
  job_->begin();
  std::vector<std::vector<Reader*>> inputs;
  for (const auto& readers : readers_) {
    inputs.emplace_back();
    for (const auto& reader : readers) inputs.back().emplace_back(reader.get())->start();
  }
  return inputs;
}

}  // namespace tilewise
