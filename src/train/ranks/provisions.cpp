#include "train/ranks/provisions.hpp"

#include "train/optimizer.hpp"
#include "train/ranks/gradient_sum.hpp"
#include "train/ranks/pooled_cache.hpp"
#include "train/ranks/rota.hpp"
#include "train/ranks/update_loop.hpp"

namespace tilewise {

using Halos = ClusterConfig::Halos;

void divide_course(const Course& course, const RankGrid& grid) {
  const Index dealt =
      course.coupled_batch() > 0 ? course.coupled_batch() : course.config.samples_per_step();
  for (Feeder* feeder : course.feeders())
    feeder->limit(Rota::largest_share(dealt, grid.lanes, course.config.cluster.balance),
                  grid.lane_size() > 1);
}

ClusterConfig::Cache cache_for(const ClusterConfig& config, const RankGrid& grid) {
  return config.cache.value_or(grid.ranks() > 1 ? ClusterConfig::Cache::raw
                                                : ClusterConfig::Cache::none);
}

Provisions::Provisions(Job& job, const Course& course, const RankGrid& grid, int rank,
                       const PlanBasis* basis)
    : job_(job),
      course_(course),
      shard_(grid.shard_of(rank)),
      parameters_(*course.trainee),
      runner_(job, schedules_, course.training->effort_per_pixel(), course.config.precision) {
  constexpr Index kBytesPerExample = 512;  // A table's row, or a file's name.
  const ClusterConfig& cluster = course.config.cluster;
  Budget& budget = job.budget();
  budget.recycle(true);
  if (basis != nullptr) runner_.basis() = *basis;
  if (job.resources().whole_process) budget.reserve(Group::bytes_among(grid.ranks()));
  Index least = 0;
  Index wanted = 0;
  Index stored = 0;
  Index batch = 0;
  for (const Feeder* feeder : course.feeders()) {
    const Examples& examples = feeder->examples();
    least = std::max(least, feeder->least_bytes(job.threads()));
    wanted = std::max(wanted, feeder->wanted_bytes(job.threads()));
    batch = std::max(batch, feeder->largest_batch());
    stored += feeder->stored_bytes() + examples.count * kBytesPerExample * grid.lane_size();
    budget.reserve(examples.count * (examples.alike ? 0 : kBytesPerExample) +
                   std::ssize(examples.values) * Index{sizeof(float)});
  }
  feeds_ = &budget.claim(least, wanted);
  if (Device& device = runner_.device(); device.place() == Place::device) {
    constexpr Index kInUse = Loader::GpuRoom::kBatchesInUse;
    batches_on_gpu_ =
        &device.budget().claim(kInUse * batch, (kInUse + 2 * Index{job.threads()}) * batch);
  }
  const ClusterConfig::Cache cache = cache_for(cluster, grid);
  // Tiles do not fall evenly.
  cache_ = &budget.claim(PooledCache::least_bytes(cache == ClusterConfig::Cache::zstd),
                         cache == ClusterConfig::Cache::none
                             ? 0
                             : std::min(2 * stored / grid.ranks(), budget.limit() / 4));
  budget.claim(Optimizer::bytes_for(course.config.optimizer, parameters_) +
               (cluster.asynchronous ? UpdateLoop::bytes_for(parameters_) : 0));
  GradientSum::claim(job, runner_.device(), cluster, parameters_, grid.ranks());
  claim_network();
}

// All ranks claim enough for the one that needs most, so that a refusal names a budget for all.
void Provisions::claim_network() {
  const bool by_layers = course_.config.cluster.halos == Halos::exchange;
  for (const Feeder* feeder : course_.feeders()) {
    course_.learner->with_largest(*feeder, {shard_, by_layers}, [&](GraphWork work) {
      if (feeder == course_.training.get()) course_.learner->reserve(job_, work.graph);
      for (const int rank : std::set{0, shard_.rank, shard_.middle().rank, shard_.count() - 1}) {
        work.portion.shard.rank = rank;
        const Grant own = least_for(*feeder, work);
        least_ = {std::max(least_.bytes, own.bytes), std::max(least_.host_bytes, own.host_bytes)};
      }
    });
  }
  network_ = runner_.claim(least_);
}

Grant Provisions::least_for(const Feeder& feeder, const GraphWork& work) const {
  const Grant least = runner_.least_for(work);
  if (feeder.shapes().size() == 1) return least;
  // A smaller sample's strips may fall less evenly.
  return {least.bytes + least.bytes / 4, least.host_bytes + least.host_bytes / 4};
}

Resources Provisions::feed_resources() const {
  Resources own = job_.resources();
  own.memory = feeds_->granted;
  own.whole_process = false;
  own.on_progress = {};
  own.on_warning = [this](std::string_view message) { job_.warn(std::string(message)); };
  return own;
}

std::optional<Loader::GpuRoom> Provisions::gpu_room(const Feeder& feeder) const {
  if (batches_on_gpu_ == nullptr) return std::nullopt;
  return {{&runner_.device(), feeder.largest_batch(), batches_on_gpu_->granted}};
}

Provisions::Ways& Provisions::Ways::operator|=(const Ways& other) {
  return *this = {std::max(by_layers, other.by_layers), std::max(streamed, other.streamed)};
}

// Streaming has more strips and steps to choose from, and the best of many estimates is too low.
bool Provisions::Ways::prefers_layers() const {
  constexpr double kBenefitOfDoubt = 1.1;
  return by_layers < kBenefitOfDoubt * streamed;
}

Provisions::Ways Provisions::ways_for(const Feeder& feeder) {
  const Halos halos = course_.config.cluster.halos;
  if (halos == Halos::exchange) return {.by_layers = 0};
  if (halos == Halos::recompute || shard_.count() == 1 || feeder.uses_tissue())
    return {.streamed = 0};
  Ways ways;
  course_.learner->with_largest(feeder, {shard_}, [&](GraphWork work) {
    ways.streamed = runner_.schedule_for(work).seconds;
    work.portion.by_layers = true;
    const Grant least = least_for(feeder, work);
    const Grant& grant = runner_.basis().grant;
    if (least.bytes <= grant.bytes && least.host_bytes <= grant.host_bytes)
      ways.by_layers = runner_.schedule_for(work).seconds;
  });
  return ways;
}

}  // namespace tilewise
