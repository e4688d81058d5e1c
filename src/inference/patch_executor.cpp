#include "inference/patch_executor.hpp"

#include "graph/batch_as_depth.hpp"
#include "plan/explain.hpp"
#include "runtime/tuning.hpp"

namespace tilewise {
namespace {

PlanRequest with_planes(PlanRequest request, Index planes) {
  for (Box& region : request.wanted.regions)
    region[kZ] = planes > 1 ? Interval{0, planes} : region[kZ];
  return request;
}

}  // namespace

PatchExecutor::Batching::Batching(Graph source, Index count, PlanRequest request, Device& device)
    : patches(count),
      graph(count > 1 ? batch_as_depth(std::move(source), count) : std::move(source)),
      planner(graph, with_planes(std::move(request), count), device) {}

double PatchExecutor::Batching::seconds(const MemoryLimit& grant) {
  const Schedule& schedule = planner.plan(grant);
  return schedule.seconds - schedule.setup_seconds;
}

// Calls `visit` with the number of each patch in a view, and its part in its own coordinates.
template <class Visit>
void PatchExecutor::Batching::for_each_patch(const View& view, Visit visit) const {
  if (patches == 1) return visit(0, view);
  for (Index z = view.box[kZ].begin; z < view.box[kZ].end; ++z)
    visit(z, view.crop(view.box.with(kZ, {z, z + 1}))
                 .moved_to({0, view.box[kY].begin, view.box[kX].begin}));
}

PatchExecutor::PatchExecutor(Job& job, const Graph& graph, const Config& config)
    : job_(job), patch_(Box::of(config.extent)), device_(open_device(job)) {
  PlanRequest request = request_for(job, *device_, {.regions = config.regions});
  request.precision = config.precision;
  request.load = config.load;
  batchings_.emplace_back(graph, 1, request, *device_);
  if (graph.rank == 2 && config.batch > 1)
    batchings_.emplace_back(graph, std::min(config.batch, kMaxStepRows), request, *device_);
  claim_.emplace(
      job, *device_, batchings_.front().planner.min_memory(),
      [this] { return memory_of(fastest({}).planner.plan(kUnlimited)); }, config.min_host_bytes);
}

PlanReport::Network& PatchExecutor::describe(Index patches, PlanReport& plan) {
  const auto times = [&](const Batching& how) {
    return static_cast<double>(patches) / static_cast<double>(how.patches);
  };
  const auto seconds = [&](const MemoryLimit& grant) {
    return times(fastest(grant)) * fastest(grant).seconds(grant);
  };
  Batching& how = fastest(claim_->granted());
  const Schedule& schedule = how.planner.plan(claim_->granted());
  plan.unused_bytes += claim_->unused_by(schedule);
  plan.starved_seconds += std::max(seconds(claim_->granted()) - seconds({}), 0.0);
  return explain(how.planner, schedule, times(how), plan);
}

Index PatchExecutor::tune() {
  Planner& planner = fastest(claim_->granted()).planner;
  return tune_layers(job_, *device_, planner, planner.plan(claim_->granted()),
                     claim_->granted().bytes);
}

void PatchExecutor::start() {
  chosen_ = &fastest(claim_->granted());
  readers_.resize(chosen_->graph.input_count);
  executor_.emplace(job_, *device_, chosen_->graph, chosen_->planner.plan(claim_->granted()));
}

void PatchExecutor::run(const PatchModel::Patches& patches) {
  for (Index first = 0; first < patches.count; first += chosen_->patches) run_batch(patches, first);
}

std::array<double, 2> PatchExecutor::predicted_seconds() {
  const MemoryLimit grant = claim_->granted();
  Batching& many = fastest(grant);
  return {batchings_.front().seconds(grant),
          many.seconds(grant) / static_cast<double>(many.patches)};
}

PatchExecutor::Batching& PatchExecutor::fastest(const MemoryLimit& grant) {
  Batching& single = batchings_.front();
  Batching& stack = batchings_.back();
  const MemoryLimit least = stack.planner.min_memory();
  const bool stacks =
      least.bytes <= grant.bytes && least.host_bytes <= grant.host_bytes &&
      stack.seconds(grant) < static_cast<double>(stack.patches) * single.seconds(grant);
  return stacks ? stack : single;
}

void PatchExecutor::run_batch(const PatchModel::Patches& patches, Index first) {
  Executor::Inputs run;
  for (size_t i = 0; i < readers_.size(); ++i) {
    run.inputs.push_back({&readers_[i]});
    readers_[i].fill = [&, first, i](const View& out) {
      chosen_->for_each_patch(out, [&](Index k, const View& part) {
        if (!patch_.contains(part.box)) zero_pixels(part);
        if (const View inside = part.crop(patch_); !inside.box.empty())
          patches.read(first + k, i, inside);
      });
    };
  }
  Box wanted;
  for (const Box& region : chosen_->planner.request().wanted.regions) wanted = hull(wanted, region);
  if (chosen_->patches > 1) wanted[kZ].end = std::min(wanted[kZ].end, patches.count - first);
  const Executor::StopGuard stop(*executor_);
  executor_->start(std::move(run));
  for (Index strip = 0;
       strip < volume(chosen_->planner.plan(claim_->granted()).passes.back().strips); ++strip) {
    executor_->begin_strip(strip, wanted);
    while (const auto piece = executor_->next())
      chosen_->for_each_patch(piece->pixels, [&](Index k, const View& part) {
        patches.take(first + k, piece->output, part);
      });
  }
}

}  // namespace tilewise
