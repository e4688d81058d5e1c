#include "core/run.hpp"

#include <limits>

#include "core/fail.hpp"

namespace tilewise {
namespace {

// A thread's stack, and what its malloc arena keeps.
constexpr Index kThreadBytes = 512 * kKiB;
// Code that is first touched during the run, and small allocations.
constexpr Index kSundryBytes = 6 * kMiB;
// What a process that has only opened its files stays under. Counting this, and not the slightly
// varying truth, makes the smallest budget the same from run to run.
constexpr Index kIdleProcessBytes = 22 * kMiB;

}  // namespace

BudgetTooSmall::BudgetTooSmall(Index given, Index needed)
    : Error(Fault::budget,
            text("a memory budget of {} is too small for this job; use --memory {}M or more",
                 format_bytes(given), ceil_div(needed, kMiB))),
      needed_(needed) {}

PlannedJob::PlannedJob(const Resources& resources, Allowance::Term term, const JobPlanner& plan,
                       SharedCache shared)
    : allowance_(resources, term) {
  const Index smallest = try_to_fit(plan, shared);
  if (!work_ && allowance_.wait_for(smallest)) try_to_fit(plan, shared);
  if (!work_) throw BudgetTooSmall(allowance_.resources().memory, smallest);
  job_->settle();
  allowance_.keep_only(job_->budget().promised());
}

Index PlannedJob::try_to_fit(const JobPlanner& plan, SharedCache shared) {
  Index smallest = std::numeric_limits<Index>::max();
  for (Resources resources = allowance_.resources(); resources.threads > 0;
       resources.threads /= 2) {
    for (const bool frugal : {false, true}) {
      Budget& budget = job_.emplace(resources, frugal, shared).budget();
      budget.reserve(kSundryBytes + resources.threads * kThreadBytes +
                     (resources.whole_process ? kIdleProcessBytes : 0));
      Work work = plan(*job_);
      smallest = std::min(smallest, budget.least());
      if (budget.least() > resources.memory) continue;
      work_ = std::move(work);
      return smallest;
    }
  }
  return smallest;
}

Report run_job(const Resources& resources, const JobPlanner& plan, SharedCache shared) {
  PlannedJob planned(resources, Allowance::Term::brief, plan, shared);
  planned.work();
  return planned.job().report();
}

}  // namespace tilewise
