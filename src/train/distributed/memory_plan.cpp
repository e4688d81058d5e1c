#include "train/distributed/memory_plan.hpp"

#include "train/distributed/distributed_optimizer.hpp"
#include "train/distributed/gradient_reducer.hpp"
#include "train/distributed/pooled_cache.hpp"

namespace tilewise {

using Halos = ClusterConfig::Halos;

void configure_for_grid(const TrainingSetup& setup, const RankGrid& grid) {
  const Index assigned =
      setup.sync_batch_size() > 0 ? setup.sync_batch_size() : setup.config.samples_per_step();
  for (BatchProducer* producer : setup.producers())
    producer->limit(
        SampleAssignment::largest_share(assigned, grid.replicas, setup.config.cluster.balance),
        grid.replica_size() > 1);
}

ClusterConfig::Cache cache_for(const ClusterConfig& config, const RankGrid& grid) {
  return config.cache.value_or(grid.ranks() > 1 ? ClusterConfig::Cache::raw
                                                : ClusterConfig::Cache::none);
}

RankMemoryPlan::RankMemoryPlan(Job& job, const TrainingSetup& setup, const RankGrid& grid, int rank,
                               const PlanBasis* basis)
    : job_(job),
      setup_(setup),
      shard_(grid.shard_of(rank)),
      parameters_(*setup.model),
      runner_(job, schedules_, setup.training->work_estimate_per_pixel(), setup.config.precision) {
  constexpr Index kBytesPerExample = 512;  // A table's row, or a file's name.
  const ClusterConfig& cluster = setup.config.cluster;
  Budget& budget = job.budget();
  budget.set_pooling(true);
  if (basis != nullptr) runner_.basis() = *basis;
  if (job.resources().whole_process) budget.reserve(ProcessGroup::overhead_bytes(grid.ranks()));
  Index min_memory = 0;
  Index wanted = 0;
  Index stored = 0;
  Index batch = 0;
  for (const BatchProducer* producer : setup.producers()) {
    const Examples& examples = producer->examples();
    min_memory = std::max(min_memory, producer->min_bytes(job.threads()));
    wanted = std::max(wanted, producer->max_bytes(job.threads()));
    batch = std::max(batch, producer->largest_batch());
    stored += producer->stored_bytes() + examples.count * kBytesPerExample * grid.replica_size();
    budget.reserve(examples.count * (examples.is_uniform ? 0 : kBytesPerExample) +
                   std::ssize(examples.values) * Index{sizeof(float)});
  }
  micro_batches_ = &budget.claim(min_memory, wanted);
  if (Device& device = runner_.device(); device.memory_space() == MemorySpace::device) {
    constexpr Index kInUse = Loader::GpuMemory::kBatchesInUse;
    batches_on_gpu_ =
        &device.budget().claim(kInUse * batch, (kInUse + 2 * Index{job.threads()}) * batch);
  }
  const ClusterConfig::Cache cache = cache_for(cluster, grid);
  // Tiles do not fall evenly.
  cache_ = &budget.claim(PooledCache::min_bytes(cache == ClusterConfig::Cache::zstd),
                         cache == ClusterConfig::Cache::none
                             ? 0
                             : std::min(2 * stored / grid.ranks(), budget.limit() / 4));
  budget.claim(DistributedOptimizer::bytes_for(setup.config, parameters_));
  GradientReducer::claim(job, runner_.device(), cluster, parameters_, grid.ranks());
  claim_network();
}

// All ranks claim enough for the one that needs most, so that a refusal names a budget for all.
void RankMemoryPlan::claim_network() {
  const bool with_halo_exchange = setup_.config.cluster.halos == Halos::exchange;
  for (const BatchProducer* producer : setup_.producers()) {
    setup_.trainer->with_largest(*producer, {shard_, with_halo_exchange}, [&](GraphWork work) {
      if (producer == setup_.training.get()) setup_.trainer->reserve(job_, work.graph);
      for (const int rank :
           std::set{0, shard_.rank, shard_.interior_shard().rank, shard_.count() - 1}) {
        work.rank_shard.shard.rank = rank;
        const MemoryLimit own = min_memory_for(*producer, work);
        min_memory_ = {std::max(min_memory_.bytes, own.bytes),
                       std::max(min_memory_.host_bytes, own.host_bytes)};
      }
    });
  }
  network_ = runner_.claim(min_memory_);
}

MemoryLimit RankMemoryPlan::min_memory_for(const BatchProducer& producer,
                                           const GraphWork& work) const {
  const MemoryLimit min_memory = runner_.min_memory_for(work);
  if (producer.shapes().size() == 1) return min_memory;
  // A smaller sample's strips may fall less evenly.
  return {min_memory.bytes + min_memory.bytes / 4,
          min_memory.host_bytes + min_memory.host_bytes / 4};
}

Resources RankMemoryPlan::reader_resources() const {
  Resources own = job_.resources();
  own.memory = micro_batches_->granted;
  own.whole_process = false;
  own.on_progress = {};
  own.on_warning = [this](std::string_view message) { job_.warn(std::string(message)); };
  return own;
}

std::optional<Loader::GpuMemory> RankMemoryPlan::gpu_memory(const BatchProducer& producer) const {
  if (batches_on_gpu_ == nullptr) return std::nullopt;
  return {{&runner_.device(), producer.largest_batch(), batches_on_gpu_->granted}};
}

// Streaming has more strips and steps to choose from, and the best of many estimates is too low.
bool RankMemoryPlan::StrategyTimes::prefers_exchange() const {
  constexpr double kBenefitOfDoubt = 1.1;
  return with_halo_exchange < kBenefitOfDoubt * with_recompute;
}

RankMemoryPlan::StrategyTimes RankMemoryPlan::strategy_times(const BatchProducer& producer) {
  const Halos halos = setup_.config.cluster.halos;
  if (halos == Halos::exchange) return {.with_halo_exchange = 0};
  if (halos == Halos::recompute || shard_.count() == 1 || producer.uses_tissue())
    return {.with_recompute = 0};
  StrategyTimes times;
  setup_.trainer->with_largest(producer, {shard_}, [&](GraphWork work) {
    times.with_recompute = runner_.schedule_for(work).seconds;
    work.rank_shard.exchanges_halos = true;
    const MemoryLimit min_memory = min_memory_for(producer, work);
    const MemoryLimit& grant = runner_.basis().memory;
    if (min_memory.bytes <= grant.bytes && min_memory.host_bytes <= grant.host_bytes)
      times.with_halo_exchange = runner_.schedule_for(work).seconds;
  });
  return times;
}

}  // namespace tilewise
