#include "core/job.hpp"

#include <limits>

#include "core/fail.hpp"
#include "core/machine.hpp"

namespace tilewise {
namespace {

constexpr Index kLargestDefaultBudget = 4 * kGiB;
constexpr int kMostThreads = 1024;
constexpr size_t kMostWarnings = 100;

// A thread's stack, and what its malloc arena keeps.
constexpr Index kThreadBytes = 512 * kKiB;
// Code that is first touched during the run, and small allocations.
constexpr Index kSundryBytes = 6 * kMiB;
// What a process that has only opened its files stays under. Counting this, and not the slightly
// varying truth, makes the smallest budget the same from run to run.
constexpr Index kIdleProcessBytes = 22 * kMiB;

Resources with_defaults(Resources resources) {
  if (resources.memory < 0) {
    fail(Fault::usage, "--memory {} is negative; give a size such as 512M", resources.memory);
  }
  if (resources.threads < 0 || resources.threads > kMostThreads) {
    fail(Fault::usage, "--threads {} is out of range; give 1 to {}", resources.threads,
         kMostThreads);
  }
  if (resources.memory == 0) {
    resources.memory = std::clamp<Index>(available_memory() / 2, 1, kLargestDefaultBudget);
  }
  if (resources.threads == 0) resources.threads = available_cores();
  return resources;
}

}  // namespace

Job::Job(const Resources& resources, bool frugal)
    : resources_(resources),
      frugal_(frugal),
      budget_(resources.memory),
      cache_(budget_),
      report_{.memory = resources.memory, .threads = resources.threads} {}

void Job::settle() {
  budget_.settle();
  settled_ = true;
  if (!resources_.on_warning) return;
  for (const std::string& warning : report_.warnings) resources_.on_warning(warning);
}

void Job::parallel_for(Index count, const LoopBody& body) const {
  tilewise::parallel_for(threads(), count, [&](Index item, int worker) {
    check_cancelled();
    body(item, worker);
  });
}

void check_cancelled(const Resources& resources) {
  if (resources.cancel != nullptr && *resources.cancel) {
    fail(Fault::cancelled, "interrupted; no output was written");
  }
}

void Job::warn(const std::string& message) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string>& warnings = report_.warnings;
  if (warnings.size() > kMostWarnings || std::ranges::count(warnings, message) > 0) return;
  warnings.push_back(warnings.size() < kMostWarnings ? message : "more warnings are not shown");
  if (settled_ && resources_.on_warning) resources_.on_warning(warnings.back());
}

void Job::report_progress(std::string_view stage, double fraction) {
  if (!resources_.on_progress) return;
  const std::lock_guard lock(mutex_);
  resources_.on_progress(stage, fraction);
}

void Job::count(Index Report::* counter, Index amount) {
  const std::lock_guard lock(mutex_);
  report_.*counter += amount;
}

Report Job::report() {
  const std::lock_guard lock(mutex_);
  return report_;
}

Report run_job(Resources resources, const JobPlanner& plan) {
  resources = with_defaults(std::move(resources));
  Index smallest = std::numeric_limits<Index>::max();
  for (; resources.threads > 0; resources.threads /= 2) {
    for (const bool frugal : {false, true}) {
      Job job(resources, frugal);
      job.budget().reserve(kSundryBytes + job.threads() * kThreadBytes +
                           (resources.whole_process ? kIdleProcessBytes : 0));
      const std::function<void()> run = plan(job);
      if (job.budget().least() <= resources.memory) {
        job.settle();
        run();
        return job.report();
      }
      smallest = std::min(smallest, job.budget().least());
    }
  }
  fail(Fault::budget, "a memory budget of {} is too small for this job; use --memory {}M or more",
       format_bytes(resources.memory), ceil_div(smallest, kMiB));
}

}  // namespace tilewise
