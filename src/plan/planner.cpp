#include "plan/planner.hpp"

#include <cmath>

#include "base/error.hpp"
#include "plan/checkpointing.hpp"
#include "plan/pass_cost.hpp"
#include "platform/machine.hpp"

namespace tilewise {
namespace {

// Each checkpoint plan gets this fraction of the memory that the next larger one took. It is a
// candidate only if it is faster by the second fraction than the next smaller one.
constexpr double kNextPlanShare = 0.8;
constexpr double kLeastPlanGain = 0.02;

bool has_same_tasks(const Pass& a, const Pass& b) {
  return std::ranges::equal(a.tasks, b.tasks, [](const Task& x, const Task& y) {
    return x.kind == y.kind && x.node == y.node && x.in_place == y.in_place;
  });
}

PlanRequest on_device(PlanRequest request, const Device& device) {
  request.device_seconds_per_byte = device.seconds_per_byte();
  return request;
}

}  // namespace

Planner::Planner(const Graph& graph, PlanRequest request, Device& device)
    : graph_(graph),
      request_(on_device(std::move(request), device)),
      costs_(cost_models_of(graph, request_, device)),
      algorithm_sets_{baseline_algorithms(costs_)} {
  const double load =
      request_.rates.time_cost(request_.load).seconds(request_.threads) * request_.wanted.batch;
  const std::vector<Box> boxes = required_boxes(graph, request_.wanted);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    double pixel = costs_[node].empty() ? load : HUGE_VAL;
    for (const CostModel& cost_model : costs_[node])
      pixel = std::min(pixel, cost_model.min_seconds_per_pixel());
    const double traffic =
        static_cast<double>(stored_bytes(graph.nodes[node], boxes[node], request_.wanted.batch)) *
        seconds_to_fetch(request_, true);
    seconds_.push_back(traffic + static_cast<double>(boxes[node].volume()) * pixel);
  }
  checkpoint_plans_.push_back(request_.wanted.exchanges_halos
                                  ? checkpoints_of(outline_with_halos(graph, request_.wanted))
                                  : checkpoints_for(0));
}

Planner::CheckpointPlan Planner::checkpoints_for(Index memory) {
  const OutputRequest& wanted = request_.wanted;
  PassOutline outline = {choose_checkpoints(graph_, request_, seconds_, memory)};
  outline.passes = make_passes(graph_, wanted, outline.checkpoints);
  outline.last_globals =
      globals_at(graph_, stages_of(graph_, wanted), static_cast<int>(outline.passes.size()));
  return checkpoints_of(std::move(outline));
}

Planner::CheckpointPlan Planner::checkpoints_of(PassOutline outline) {
  CheckpointPlan checkpoint_plan = {std::move(outline.checkpoints)};
  for (const CheckpointedTensor& one : checkpoint_plan.checkpoints) {
    if (one.offset)
      checkpoint_plan.checkpoint_bytes =
          std::max(checkpoint_plan.checkpoint_bytes, *one.offset + one.bytes);
    checkpoint_plan.halo_bytes = std::max(checkpoint_plan.halo_bytes, one.halo_bytes());
  }
  for (Pass& pass : outline.passes) {
    checkpoint_plan.globals.push_back(std::exchange(pass.globals, {}));
    const auto known = std::ranges::find_if(pass_candidates_, [&](const PassCandidates& other) {
      return has_same_tasks(other.pass(), pass);
    });
    checkpoint_plan.passes.push_back(
        known != pass_candidates_.end()
            ? &*known
            : &pass_candidates_.emplace_back(graph_, request_, std::move(pass)));
  }
  checkpoint_plan.globals.push_back(std::move(outline.last_globals));
  return checkpoint_plan;
}

// This is put off until it is needed, since the minimum budget takes only the smallest candidates.
void Planner::find_candidates() {
  if (std::exchange(has_all_candidates_, true)) return;
  for (AlgorithmSet& algorithm_set : pareto_algorithm_sets(graph_, request_, costs_)) {
    if (algorithm_set != algorithm_sets_.front())
      algorithm_sets_.push_back(std::move(algorithm_set));
  }
  if (!request_.wanted.exchanges_halos) find_checkpoint_plans();
  const auto all_passes = [&](const AlgorithmSet& algorithm_set) {
    return min_seconds(checkpoint_plans_.front(), algorithm_set);
  };
  const AlgorithmSet& fastest = *std::ranges::min_element(algorithm_sets_, {}, all_passes);
  for (PassCandidates& pass : pass_candidates_) pass.group_for(fastest);
}

void Planner::find_checkpoint_plans() {
  std::vector<CheckpointPlan> found;
  for (CheckpointPlan checkpoint_plan = checkpoints_for(kUnlimited);
       checkpoint_plan.checkpoint_bytes > 0;) {
    const auto less =
        static_cast<Index>(kNextPlanShare * static_cast<double>(checkpoint_plan.checkpoint_bytes));
    found.push_back(std::exchange(checkpoint_plan, checkpoints_for(less)));
  }
  const auto seconds = [&](const CheckpointPlan& checkpoint_plan) {
    return min_seconds(checkpoint_plan, algorithm_sets_.back());
  };
  std::ranges::reverse(found);
  for (CheckpointPlan& checkpoint_plan : found) {
    if (seconds(checkpoint_plan) < (1 - kLeastPlanGain) * seconds(checkpoint_plans_.back()))
      checkpoint_plans_.push_back(std::move(checkpoint_plan));
  }
}

// Returns the bytes that stay allocated through all passes.
Index Planner::fixed_bytes(const CheckpointPlan& checkpoint_plan,
                           const AlgorithmSet& algorithm_set) const {
  Index bytes =
      algorithm_set.bytes() + checkpoint_plan.checkpoint_bytes + checkpoint_plan.halo_bytes;
  for (const Graph::Node& node : graph_.nodes) {
    if (node.global) bytes += global_bytes(node, request_.wanted.batch);
  }
  return bytes;
}

double Planner::seconds_to_set_up(const CheckpointPlan& checkpoint_plan,
                                  const AlgorithmSet& algorithm_set) const {
  return seconds_to_prepare(algorithm_set.prepared_bytes, request_) +
         static_cast<double>(checkpoint_plan.checkpoint_bytes + algorithm_set.workspace_bytes) *
             request_.seconds_to_map();
}

double Planner::min_seconds(const CheckpointPlan& checkpoint_plan,
                            const AlgorithmSet& algorithm_set) const {
  double seconds = seconds_to_set_up(checkpoint_plan, algorithm_set);
  for (const PassCandidates* pass : checkpoint_plan.passes)
    seconds += pass->min_seconds(algorithm_set);
  return seconds;
}

Index Planner::min_bytes() {
  if (min_bytes_) return *min_bytes_;
  Index largest = 0;
  for (PassCandidates* pass : checkpoint_plans_.front().passes)
    largest = std::max(largest, pass->min_bytes(algorithm_sets_.front()));
  return min_bytes_.emplace(fixed_bytes(checkpoint_plans_.front(), algorithm_sets_.front()) +
                            largest);
}

double Planner::min_seconds(const CheckpointPlan& checkpoint_plan,
                            const AlgorithmSet& algorithm_set, Index bytes) const {
  const Index left = bytes - fixed_bytes(checkpoint_plan, algorithm_set);
  double seconds = left >= 0 ? seconds_to_set_up(checkpoint_plan, algorithm_set) : HUGE_VAL;
  for (PassCandidates* pass : checkpoint_plan.passes) {
    if (seconds < HUGE_VAL) seconds += pass->min_seconds(algorithm_set, left);
  }
  return seconds;
}

std::optional<Schedule> Planner::plan_with(const CheckpointPlan& checkpoint_plan,
                                           const AlgorithmSet& algorithm_set, Index bytes,
                                           RingSizing how) const {
  const Index fixed = fixed_bytes(checkpoint_plan, algorithm_set);
  Schedule schedule = {.checkpoints = checkpoint_plan.checkpoints,
                       .checkpoint_bytes = checkpoint_plan.checkpoint_bytes,
                       .halo_bytes = checkpoint_plan.halo_bytes};
  schedule.seconds = schedule.setup_seconds = seconds_to_set_up(checkpoint_plan, algorithm_set);
  for (size_t i = 0; i < checkpoint_plan.passes.size(); ++i) {
    std::optional<Pass> pass =
        checkpoint_plan.passes[i]->fastest(algorithm_set, bytes - fixed, how);
    if (!pass) return std::nullopt;
    pass->globals = checkpoint_plan.globals[i];
    if (pass->interior)
      trim_interior(algorithm_set.costs[pass->tasks[pass->leader].node].back()->info().tile, *pass);
    schedule.seconds += pass->seconds;
    schedule.sweep_bytes = std::max(schedule.sweep_bytes, pass->bytes);
    schedule.host_bytes =
        std::max(schedule.host_bytes, pass->host_bytes + checkpoint_plan.halo_bytes);
    schedule.passes.push_back(std::move(*pass));
  }
  schedule.last_globals = checkpoint_plan.globals.back();
  schedule.precision = request_.precision;
  schedule.workers = request_.workers();
  schedule.workspace_bytes = algorithm_set.workspace_bytes;
  schedule.bytes = fixed + schedule.sweep_bytes;
  for (const std::vector<const CostModel*>& costs : algorithm_set.costs) {
    std::vector<AlgorithmInfo>& algorithms = schedule.algorithms.emplace_back();
    for (const CostModel* cost_model : costs) algorithms.push_back(cost_model->info());
  }
  return schedule;
}

MemoryLimit Planner::min_memory() {
  const Index bytes = min_bytes();
  return {bytes, request_.is_on_host() ? 0 : plan(bytes).host_bytes};
}

const Schedule& Planner::plan(const MemoryLimit& limit) {
  constexpr double kNextShare = 0.8;
  const Schedule* schedule = &plan(limit.bytes);
  for (Index bytes = schedule->bytes;
       schedule->host_bytes > limit.host_bytes && bytes > min_bytes();) {
    bytes = std::max(min_bytes(), static_cast<Index>(kNextShare * static_cast<double>(bytes)));
    schedule = &plan(bytes);
  }
  return *schedule;
}

bool Planner::forget_beyond(Index bytes) {
  for (const PassCandidates& pass : pass_candidates_) bytes -= pass.held_bytes();
  if (bytes >= 0) return false;
  for (PassCandidates& pass : pass_candidates_) pass.forget();
  return true;
}

void Planner::end_search() {
  constexpr Index kWorthReturning = 512 * kKiB;
  if (forget_beyond(kWorthReturning)) trim_heap();
}

const Schedule& Planner::plan(Index bytes) {
  // The best for a larger budget is also the best for any that it fits.
  if (const auto known = schedules_.lower_bound(bytes);
      known != schedules_.end() && known->second.bytes <= bytes)
    return known->second;
  find_candidates();
  // A best-first search. Each candidate has a lower bound on its time. The one with the lowest gets
  // a tighter bound, which costs more to compute, until the lowest is an exact time.
  //
  // Say A, B and C start at 1.0, 1.2 and 3.0 s. A is refined to 1.5, as its weights leave room only
  // for narrow strips. B is then refined three times, to an exact 1.4. That is below the bounds of
  // A and C, so B is the fastest, and the ring buffers of the other two are never sized.
  enum class Bound { arithmetic, within_memory, estimated, exact };
  struct Candidate {
    const CheckpointPlan* checkpoint_plan;
    const AlgorithmSet* algorithm_set;
    Bound bound = Bound::arithmetic;
    std::optional<Schedule> schedule;
  };
  std::multimap<double, Candidate> candidates;
  for (const CheckpointPlan& checkpoint_plan : checkpoint_plans_) {
    for (const AlgorithmSet& algorithm_set : algorithm_sets_)
      candidates.emplace(min_seconds(checkpoint_plan, algorithm_set),
                         Candidate{&checkpoint_plan, &algorithm_set});
  }
  while (true) {
    ensure(!candidates.empty(), "the least memory admits a schedule");
    forget_beyond(request_.search_bytes);
    auto entry = candidates.extract(candidates.begin());
    auto& [checkpoint_plan, algorithm_set, bound, schedule] = entry.mapped();
    if (schedule && bound == Bound::exact) return schedules_[bytes] = std::move(*schedule);
    bound = static_cast<Bound>(static_cast<int>(bound) + 1);
    if (bound == Bound::within_memory) {
      entry.key() = min_seconds(*checkpoint_plan, *algorithm_set, bytes);
    } else {
      schedule = plan_with(*checkpoint_plan, *algorithm_set, bytes,
                           bound == Bound::exact ? RingSizing::exact : RingSizing::estimated);
      entry.key() = schedule ? schedule->seconds : HUGE_VAL;
    }
    if (entry.key() < HUGE_VAL) candidates.insert(std::move(entry));
  }
}

}  // namespace tilewise
