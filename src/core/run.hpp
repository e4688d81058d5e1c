#pragma once

#include "core/allowance.hpp"
#include "core/job.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// What a process that has only opened its files stays under. Counting this, and not the slightly
/// varying truth, makes the smallest budget the same from run to run.
inline constexpr Index kIdleProcessBytes = 22 * kMiB;

/// What does the work of a chain of stages, and owns them.
using Work = std::function<void()>;
/// Builds a chain of stages, claiming memory and reading no pixel.
using JobPlanner = std::function<Work(Job&)>;

class BudgetTooSmall : public Error {
 public:
  BudgetTooSmall(Index given, Index needed);
  Index needed() const { return needed_; }

 private:
  Index needed_;
};

/// The fastest job that fits the budget. If none does, making it fails with the smallest budget
/// that would do.
class PlannedJob {
 public:
  PlannedJob(const Resources& resources, Allowance::Term term, const JobPlanner& plan,
             SharedCache shared = {});

  Job& job() { return *job_; }
  void work() { work_(); }

 private:
  struct Setting {
    Resources resources;
    bool frugal = false;
  };

  std::vector<Setting> settings() const;
  /// Returns the smallest budget for it. If that fits, the job is made and its budget is settled.
  Index try_setting(const Setting& setting, const JobPlanner& plan, SharedCache shared);
  /// Returns the smallest budget that it found. If that fits, the job is made.
  Index try_to_fit(const JobPlanner& plan, SharedCache shared);

  Allowance allowance_;
  std::optional<Job> job_;
  Work work_;
  Index least_on_device_ = INT64_MAX;  // Of the settings so far.
};

/// The smallest budget in which a job runs.
Index smallest_budget(Resources resources, const JobPlanner& plan);

/// Plans a job, and does its work.
Report run_job(const Resources& resources, const JobPlanner& plan, SharedCache shared = {});

}  // namespace tilewise
