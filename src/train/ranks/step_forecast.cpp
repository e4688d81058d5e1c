#include "train/ranks/step_forecast.hpp"

#include "stream/tuning.hpp"
#include "train/ranks/gradient_sum.hpp"
#include "train/ranks/pooled_cache.hpp"
#include "train/ranks/provisions.hpp"

namespace tilewise {
namespace {

// Work that every rank does for each byte of the parameters, as passes over main memory.
constexpr double kPassesToHarvest = 3;  // For each feed.
constexpr double kPassesToUpdate = 8;
constexpr double kPassesToSum = 2;
constexpr double kPassesToRound = 10;
constexpr double kBackwardShare = 0.6;  // Of a feed's layers. Gradients travel beside it.

class StepModel {
 public:
  StepModel(Job& job, const Course& course, Provisions& provisions, const Cluster& cluster,
            const RankGrid& grid)
      : job_(job),
        course_(course),
        provisions_(provisions),
        cluster_(cluster),
        grid_(grid),
        per_byte_(job.rates()[Rate::main_memory]),
        slowness_(cluster.device_rate
                      ? device_rate(job, provisions.runner().device()) / *cluster.device_rate
                      : 1) {}

  StepForecast forecast() {
    constexpr double kSameDevice = 0.2;
    const Feeder& feeder = *course_.training;
    provisions_.runner().basis().grant = provisions_.granted();
    step_ = {
        .grid = grid_,
        .exchanges_halos = provisions_.ways_for(feeder).prefers_layers(),
        .memory = job_.budget().limit(),
        .steps_per_epoch = course_.steps_per_epoch(),
        .is_extrapolated = grid_.ranks() > cluster_.ranks || std::abs(slowness_ - 1) > kSameDevice};
    const Index step = std::min(course_.config.samples_per_step(), feeder.examples().count);
    const Index dealt = course_.coupled_batch() > 0 ? course_.coupled_batch() : step;
    const auto share = static_cast<double>(ceil_div(step, dealt) * ceil_div(dealt, grid_.lanes));
    feeds_ = share / feeder.together();
    course_.learner->with_largest(feeder, {Shard{grid_.space}.middle(), step_.exchanges_halos},
                                  [&](const GraphWork& work) { add_layers(work); });
    add_gradients();
    if (grid_.lane_size() == 1) add_asynchronous(share);
    return step_;
  }

 private:
  double pace() const { return slowness_ * (grid_.ranks() > 1 ? cluster_.crowding : 1); }
  double parameter_bytes() const { return static_cast<double>(provisions_.parameters().bytes()); }

  void add_layers(const GraphWork& work) {
    const Schedule& schedule = provisions_.runner().schedule_for(work);
    step_.layer_seconds =
        feeds_ * (pace() * schedule.seconds + kPassesToHarvest * parameter_bytes() * per_byte_);
    step_.peak_bytes = job_.budget().promised() - provisions_.unused_by(schedule);
    for (const Kept& kept : schedule.kept) {
      if (kept.halos.empty()) continue;
      const auto bytes = static_cast<double>(kept.halo_bytes());  // Both ways.
      const double travel = cluster_.seconds_to_send(bytes / 2) +
                            static_cast<double>(kept.halos.size() - 1) * cluster_.latency;
      const double hidden = pace() * seconds_before_halo(schedule, kept);
      step_.halo_seconds += feeds_ * (std::max(travel - hidden, 0.0) + 2 * bytes * per_byte_);
    }
    for (int node = 0; node < std::ssize(work.graph.nodes); ++node) {
      if (!work.graph.reduces(node) || stays_partial(work.graph, node)) continue;
      const Graph::Node& own = work.graph.nodes[node];
      const bool is_coupled = spans_batch(own) && course_.coupled_batch() > 0;
      step_.statistic_seconds +=
          feeds_ * cluster_.seconds_to_sum(2.0 * static_cast<double>(global_bytes(own, work.batch)),
                                           is_coupled ? grid_.ranks() : grid_.lane_size());
    }
  }

  // The passes before the first that needs the halo, and the interior of that.
  static double seconds_before_halo(const Schedule& schedule, const Kept& kept) {
    double seconds = 0;
    for (const Pass& pass : std::span(schedule.passes).subspan(kept.first_pass + 1)) {
      if (pass.interior && std::ranges::count(pass.tasks, kept.node, &Task::node) > 0) {
        return seconds +
               pass.seconds * static_cast<double>(pass.interior->volume()) /
                   static_cast<double>(std::max<Index>(pass.tasks[pass.leader].domain.volume(), 1));
      }
      seconds += pass.seconds;
    }
    return seconds;
  }

  void add_gradients() {
    using enum ClusterConfig::Wire;
    const ClusterConfig::Wire wire = course_.config.cluster.wire;
    const double bytes = parameter_bytes();
    step_.update_seconds = kPassesToUpdate * bytes * per_byte_ / job_.threads();
    if (grid_.ranks() == 1) return;
    const auto buckets =
        static_cast<double>(ceil_div(provisions_.parameters().size(), GradientSum::kBucketValues));
    const double bucket = cluster_.seconds_to_sum(bytes / buckets /
                                                      (wire == fp32   ? 1
                                                       : wire == fp16 ? 2
                                                                      : 4),
                                                  grid_.ranks());
    const double own = (wire == fp32 ? kPassesToSum : kPassesToRound) * bytes * per_byte_;
    whole_sum_seconds_ = own + buckets * bucket;
    const double backward = kBackwardShare * step_.layer_seconds / std::max(feeds_, 1.0);
    step_.gradient_seconds = own + std::max(buckets * bucket - backward, bucket);
  }

  // A loop that is faster than gradients arrive takes them one at a time.
  void add_asynchronous(double share) {
    const double workers = grid_.lanes;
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
  const Course& course_;
  Provisions& provisions_;
  const Cluster& cluster_;
  RankGrid grid_;
  double per_byte_;
  double slowness_;  // Of the cluster's device, beside this one.
  double feeds_ = 0;
  double whole_sum_seconds_ = 0;
  StepForecast step_;
};

}  // namespace

StepForecast forecast_step(const Course& course, const RankGrid& grid, const Cluster& cluster,
                           const Resources& resources) {
  divide_course(course, grid);
  StepForecast step;
  run_job(resources, [&](Job& job) {
    if (cache_for(course.config.cluster, grid) != ClusterConfig::Cache::none)
      job.budget().reserve(job.threads() * PooledCache::kReadingBytes);
    const auto provisions =
        std::make_shared<Provisions>(job, course, grid, Shard{grid.space}.middle().rank);
    return
        [&, provisions] { step = StepModel(job, course, *provisions, cluster, grid).forecast(); };
  });
  return step;
}

// Cutting a sample only adds halos, so fewer lanes pay only where shares are uneven, or memory is
// short.
std::vector<RankGrid> likely_grids(const Course& course, int ranks) {
  constexpr size_t kMostLanesTried = 3;
  std::vector<RankGrid> grids = grids_for(course, ranks);
  const auto repeats = std::ranges::unique(grids, {}, &RankGrid::lanes);
  grids.erase(repeats.begin(), repeats.end());
  if (grids.size() > kMostLanesTried + 1)
    grids.erase(grids.begin() + kMostLanesTried, grids.end() - 1);
  return grids;
}

std::vector<StepForecast> forecast_grids(const Course& course, std::span<const RankGrid> grids,
                                         const Cluster& cluster, const Resources& resources) {
  std::vector<StepForecast> steps;
  std::optional<BudgetTooSmall> mildest;
  for (const RankGrid& grid : grids) {
    try {
      steps.push_back(forecast_step(course, grid, cluster, resources));
    } catch (const BudgetTooSmall& refusal) {
      if (!mildest || refusal.needed() < mildest->needed()) mildest = refusal;
    }
  }
  if (steps.empty() && mildest) throw BudgetTooSmall(*mildest);
  std::ranges::stable_sort(steps, {}, &StepForecast::seconds);
  return steps;
}

}  // namespace tilewise
