#include "core/run.hpp"

#include <malloc.h>

#include <limits>

#include "core/fail.hpp"
#include "core/machine.hpp"

namespace tilewise {
namespace {

// A thread's stack, and what its malloc arena keeps.
constexpr Index kThreadBytes = 512 * kKiB;
// Code that is first touched during the run, and small allocations.
constexpr Index kSundryBytes = 6 * kMiB;
// What a process that has only opened its files stays under. Counting this, and not the slightly
// varying truth, makes the smallest budget the same from run to run.
constexpr Index kIdleProcessBytes = 22 * kMiB;

constexpr Index kSpentVariesBy = 2 * kMiB;

// Parsing vast metadata can take more than the run itself. That is over, but it counts.
Index bytes_spent_so_far() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return 0;
#else
  malloc_trim(0);
  return peak_resident_bytes();
#endif
}

}  // namespace

BudgetTooSmall::BudgetTooSmall(Index given, Index needed)
    : Error(Fault::budget,
            text("a memory budget of {} is too small for this job; use --memory {}M or more",
                 format_bytes(given), ceil_div(needed, kMiB))),
      needed_(needed) {}

PlannedJob::PlannedJob(const Resources& resources, Allowance::Term term, const JobPlanner& plan,
                       SharedCache shared)
    : allowance_(resources, term) {
  const Index spent = resources.whole_process ? bytes_spent_so_far() : 0;
  const Index smallest = std::max(try_to_fit(plan, shared), spent + kSpentVariesBy);
  if (spent > allowance_.resources().memory)
    throw BudgetTooSmall(allowance_.resources().memory, smallest);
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
