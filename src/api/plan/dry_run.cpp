#include "api/plan/dry_run.hpp"

#include <cmath>

#include "base/error.hpp"
#include "io/formats/formats.hpp"
#include "platform/machine.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

// What a run adds beyond its claims: code that is first touched, stacks and small allocations.
constexpr Index kUnclaimedBytes = kMiB;
constexpr Index kPlanningBytes = 3 * kMiB;
constexpr double kSecondsToStart = 0.015;

// The user knows nothing of the temporary folder, so errors leave it out of paths.
template <class Action>
auto with_paths_relative_to(const fs::path& folder, Action action) try {
  return action();
} catch (const BudgetTooSmall&) {
  throw;
} catch (const Error& error) {
  const auto& [subject, problem, hint] = error.parts();
  throw Error(error.kind(), {subject.relative_to(folder), problem.relative_to(folder), hint},
              error.code());
}

// A label image is planned as a separate Zarr, which costs the same, as its group may not exist
// yet.
fs::path planned_path(const fs::path& path) {
  const fs::path place = output_path(path);
  const fs::path image = image_labelled_by(place);
  return image.empty() ? place : image / place.filename() += ".zarr";
}

}  // namespace

DryRun::DryRun(Image image, const fs::path& path, SaveOptions options, const Resources& resources)
    : image_(std::move(image)),
      resources_(with_scratch_beside(planned_path(path), resources)),
      folder_(resources.scratch),
      path_(folder_ / planned_path(path).filename()),
      options_(std::move(options)) {
  for (fs::path* extra : {&options_.preview, &options_.outlines, &options_.table}) {
    if (!extra->empty()) *extra = folder_ / extra->filename();
  }
  std::error_code ignored;
  if (const fs::path parent = planned_path(path).parent_path();
      !parent.empty() && !fs::is_directory(parent, ignored))
    throw UsageError(parent.string(), "there is no such folder").with_hint("create it");
  with_paths_relative_to(folder_ / "", [&] { output_.emplace(image_, path_, options_); });
}

JobPlanner DryRun::planner() {
  return image_.state().planner([this](Job& job) {
    job.budget().use_cache(buffers_);
    return with_paths_relative_to(folder_ / "", [&] { return output_->plan(job); });
  });
}

Estimate DryRun::estimate_with(const Resources& resources) {
  const Index held = resources.whole_process ? resident_bytes() : 0;
  const Index spent = resources.whole_process ? peak_resident_bytes() : 0;
  PlannedJob planned(resources, ResourceGrant::Lifetime::short_lived, planner());
  Job& job = planned.job();
  const ArrayInfo& info = image_.state().array()->info();
  Estimate estimate = {.plan = job.cost_estimator().plan(),
                       .memory = job.budget().limit(),
                       .output_bytes = info.time.count * info.box().volume() * info.pixel_bytes(),
                       .threads = job.threads(),
                       .warnings = job.report().warnings};
  const PlanReport& plan = estimate.plan;
  const auto times = static_cast<double>(info.time.count);
  estimate.seconds = times * plan.seconds(job.rates(), job.threads()) +
                     (resources.whole_process ? kSecondsToStart : 0);
  for (size_t i = 0; i < kStageNames.size(); ++i)
    estimate.stage_seconds[i] =
        job.rates().time_cost(plan.work_estimate, static_cast<Stage>(i)).seconds(job.threads());
  estimate.stage_seconds[static_cast<size_t>(Stage::layers)] += plan.modelled_seconds;
  for (double& seconds : estimate.stage_seconds) seconds *= times;
  const Index claimed = job.budget().committed() - job.budget().reserved() - plan.unused_bytes -
                        job.own_cache().surplus_bytes();
  estimate.peak_bytes = std::min(
      std::max(held + plan.unloaded_bytes + claimed + kUnclaimedBytes, spent), estimate.memory);
  return estimate;
}

Estimate DryRun::estimate() {
  Estimate estimate = estimate_with(resources_);
  estimate.min_memory = round_up(min_budget(resources_, planner()), kMiB);
  return estimate;
}

void DryRun::plot(const fs::path& path, const Estimate& own) {
  constexpr int kPoints = 24;
  ChartFile file(path, options_.overwrite, image_.state().array()->info().sources);
  Resources resources = resources_;
  resources.on_warning = {};
  resources.objective = Objective::speed;
  const auto point_at = [&](Index memory) {
    check_cancelled(resources);
    resources.memory = memory;
    return Plot::Point{static_cast<double>(memory), estimate_with(resources).seconds};
  };
  // Planning itself takes memory, which a command counts against the smallest budgets.
  const Index least =
      round_up(std::max(own.min_memory,
                        resources.whole_process ? peak_resident_bytes() + kPlanningBytes : 0),
               kMiB);
  const Index most = std::max(2 * own.memory, 8 * least);
  Plot plot = {.title = text("Predicted time: {} in {}", Plot::seconds_text(own.seconds),
                             format_bytes(own.memory)),
               .resource = "Memory budget",
               .amount_text = [](double bytes) { return format_bytes(std::llround(bytes)); },
               .marked = {static_cast<double>(own.memory), own.seconds}};
  for (int i = 0; i < kPoints; ++i) {
    if (resources.on_progress) resources.on_progress("planning", static_cast<double>(i) / kPoints);
    const double share = std::pow(i / (kPoints - 1.0), 1.5);  // The curve bends near the start.
    const double factor = std::pow(static_cast<double>(most) / static_cast<double>(least), share);
    plot.points.push_back(point_at(std::llround(static_cast<double>(least) * factor)));
  }
  plot.draw(file);
}

Index DryRun::tune() {
  PlannedJob planned(resources_, ResourceGrant::Lifetime::short_lived, planner());
  Index count = 0;
  for (const CostEstimator::DeferredStage& stage : planned.job().cost_estimator().deferred())
    count += stage.tune();
  return count;
}

}  // namespace tilewise
