#include "train/distributed/step_estimate.hpp"

#include "runtime/tuning.hpp"
#include "train/distributed/gradient_reducer.hpp"
#include "train/distributed/memory_plan.hpp"
#include "train/distributed/pooled_cache.hpp"

namespace tilewise {
namespace {

// Work that every rank does for each byte of the parameters, as passes over main memory.
constexpr double kPassesToAccumulate = 3;  // For each micro-batch.
constexpr double kPassesToUpdate = 8;
constexpr double kPassesToSum = 2;
constexpr double kPassesToCompress = 10;
constexpr double kBackwardShare = 0.6;  // The backward pass, which hides the all-reduce.

class StepModel {
 public:
  StepModel(Job& job, const TrainingSetup& setup, RankMemoryPlan& memory_plan,
            const Cluster& cluster, const RankGrid& grid)
      : job_(job),
        setup_(setup),
        memory_plan_(memory_plan),
        cluster_(cluster),
        grid_(grid),
        per_byte_(job.rates()[WorkKind::main_memory]),
        slowness_(cluster.device_rate
                      ? device_rate(job, memory_plan.runner().device()) / *cluster.device_rate
                      : 1) {}

  StepEstimate estimate() {
    constexpr double kSameDevice = 0.2;
    const BatchProducer& producer = *setup_.training;
    memory_plan_.runner().basis().memory = memory_plan_.granted();
    step_ = {
        .grid = grid_,
        .exchanges_halos = memory_plan_.strategy_times(producer).prefers_exchange(),
        .memory = job_.budget().limit(),
        .steps_per_epoch = setup_.steps_per_epoch(),
        .is_extrapolated = grid_.ranks() > cluster_.ranks || std::abs(slowness_ - 1) > kSameDevice};
    const Index step = std::min(setup_.config.samples_per_step(), producer.examples().count);
    const Index assigned = setup_.sync_batch_size() > 0 ? setup_.sync_batch_size() : step;
    const auto share =
        static_cast<double>(ceil_div(step, assigned) * ceil_div(assigned, grid_.replicas));
    micro_batches_ = share / producer.micro_batch_size();
    setup_.trainer->with_largest(producer,
                                 {Shard{grid_.space}.interior_shard(), step_.exchanges_halos},
                                 [&](const GraphWork& work) { add_layers(work); });
    add_gradients();
    if (grid_.replica_size() == 1) add_asynchronous(share);
    return step_;
  }

 private:
  double slowdown() const { return slowness_ * (grid_.ranks() > 1 ? cluster_.contention : 1); }
  double parameter_bytes() const { return static_cast<double>(memory_plan_.parameters().bytes()); }

  void add_layers(const GraphWork& work) {
    const Schedule& schedule = memory_plan_.runner().schedule_for(work);
    step_.layer_seconds = micro_batches_ * (slowdown() * schedule.seconds +
                                            kPassesToAccumulate * parameter_bytes() * per_byte_);
    step_.peak_bytes = job_.budget().committed() - memory_plan_.unused_by(schedule);
    for (const CheckpointedTensor& checkpoint : schedule.checkpoints) {
      if (checkpoint.halos.empty()) continue;
      const auto bytes = static_cast<double>(checkpoint.halo_bytes());  // Both ways.
      const double travel = cluster_.seconds_to_send(bytes / 2) +
                            static_cast<double>(checkpoint.halos.size() - 1) * cluster_.latency;
      const double hidden = slowdown() * seconds_before_halo(schedule, checkpoint);
      step_.halo_seconds +=
          micro_batches_ * (std::max(travel - hidden, 0.0) + 2 * bytes * per_byte_);
    }
    for (int node = 0; node < std::ssize(work.graph.nodes); ++node) {
      if (!work.graph.reduces(node) || stays_partial(work.graph, node)) continue;
      const Graph::Node& own = work.graph.nodes[node];
      const bool is_synchronized = spans_batch(own) && setup_.sync_batch_size() > 0;
      step_.statistic_seconds +=
          micro_batches_ *
          cluster_.all_reduce_seconds(2.0 * static_cast<double>(global_bytes(own, work.batch)),
                                      is_synchronized ? grid_.ranks() : grid_.replica_size());
    }
  }

  // The passes before the first that needs the halo, and the interior of that.
  static double seconds_before_halo(const Schedule& schedule,
                                    const CheckpointedTensor& checkpoint) {
    double seconds = 0;
    for (const Pass& pass : std::span(schedule.passes).subspan(checkpoint.first_pass + 1)) {
      if (pass.interior && std::ranges::count(pass.tasks, checkpoint.node, &Task::node) > 0) {
        return seconds +
               pass.seconds * static_cast<double>(pass.interior->volume()) /
                   static_cast<double>(std::max<Index>(pass.tasks[pass.leader].domain.volume(), 1));
      }
      seconds += pass.seconds;
    }
    return seconds;
  }

  void add_gradients() {
    using enum ClusterConfig::GradientType;
    const ClusterConfig::GradientType wire = setup_.config.cluster.gradient_type;
    const double bytes = parameter_bytes();
    step_.update_seconds = kPassesToUpdate * bytes * per_byte_ / job_.threads();
    if (grid_.ranks() == 1) return;
    const auto buckets = static_cast<double>(
        ceil_div(memory_plan_.parameters().size(), GradientReducer::kBucketValues));
    const double bucket = cluster_.all_reduce_seconds(bytes / buckets /
                                                          (wire == fp32   ? 1
                                                           : wire == fp16 ? 2
                                                                          : 4),
                                                      grid_.ranks());
    const double own = (wire == fp32 ? kPassesToSum : kPassesToCompress) * bytes * per_byte_;
    whole_sum_seconds_ = own + buckets * bucket;
    const double backward = kBackwardShare * step_.layer_seconds / std::max(micro_batches_, 1.0);
    step_.gradient_seconds = own + std::max(buckets * bucket - backward, bucket);
  }

  // A loop that is faster than gradients arrive takes them one at a time.
  void add_asynchronous(double share) {
    const double workers = grid_.replicas;
    const double loop = whole_sum_seconds_ + step_.update_seconds;
    const double busy = std::min(
        workers * (step_.gradient_seconds + step_.update_seconds) / step_.layer_seconds, 1.0);
    // The loop takes its time from the worker's cores.
    const double gradient = step_.layer_seconds * (1 + busy / job_.threads());
    const double between_updates = std::max(loop, gradient / workers);
    step_.asynchronous = {.epoch_seconds = static_cast<double>(step_.steps_per_epoch) * gradient,
                          .mini_batch = workers * share * between_updates / gradient,
                          .staleness = (gradient + 2 * loop) / between_updates - 1};
  }

  Job& job_;
  const TrainingSetup& setup_;
  RankMemoryPlan& memory_plan_;
  const Cluster& cluster_;
  RankGrid grid_;
  double per_byte_;
  double slowness_;  // How many times slower the cluster's device is than this one.
  double micro_batches_ = 0;
  double whole_sum_seconds_ = 0;
  StepEstimate step_;
};

}  // namespace

StepEstimate estimate_step(const TrainingSetup& setup, const RankGrid& grid, const Cluster& cluster,
                           const Resources& resources) {
  configure_for_grid(setup, grid);
  StepEstimate step;
  run_job(resources, [&](Job& job) {
    if (cache_for(setup.config.cluster, grid) != ClusterConfig::Cache::none)
      job.budget().reserve(job.threads() * PooledCache::kReadingBytes);
    const auto memory_plan =
        std::make_shared<RankMemoryPlan>(job, setup, grid, Shard{grid.space}.interior_shard().rank);
    return
        [&, memory_plan] { step = StepModel(job, setup, *memory_plan, cluster, grid).estimate(); };
  });
  return step;
}

// Cutting a sample only adds halos, so fewer replicas pay only where shares are uneven, or memory
// is short.
std::vector<RankGrid> likely_grids(const TrainingSetup& setup, int ranks) {
  constexpr size_t kMaxReplicaCounts = 3;
  std::vector<RankGrid> grids = grids_for(setup, ranks);
  const auto repeats = std::ranges::unique(grids, {}, &RankGrid::replicas);
  grids.erase(repeats.begin(), repeats.end());
  if (grids.size() > kMaxReplicaCounts + 1)
    grids.erase(grids.begin() + kMaxReplicaCounts, grids.end() - 1);
  return grids;
}

std::vector<StepEstimate> estimate_grids(const TrainingSetup& setup,
                                         std::span<const RankGrid> grids, const Cluster& cluster,
                                         const Resources& resources) {
  std::vector<StepEstimate> steps;
  std::optional<BudgetTooSmall> mildest;
  for (const RankGrid& grid : grids) {
    try {
      steps.push_back(estimate_step(setup, grid, cluster, resources));
    } catch (const BudgetTooSmall& refusal) {
      if (!mildest || refusal.needed() < mildest->needed()) mildest = refusal;
    }
  }
  if (steps.empty() && mildest) throw BudgetTooSmall(*mildest);
  std::ranges::stable_sort(steps, {}, &StepEstimate::seconds);
  return steps;
}

}  // namespace tilewise
