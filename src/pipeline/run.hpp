#pragma once

#include "pipeline/job.hpp"
#include "pipeline/resource_grant.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// An upper bound on the memory of a process that has only opened its files. Counting this, and not
/// the slightly varying truth, makes the smallest budget the same from run to run.
inline constexpr Index kIdleProcessBytes = 22 * kMiB;

/// Runs a chain of stages, and owns them.
using JobBody = std::function<void()>;
/// Builds a chain of stages, claiming memory and reading no pixel.
using JobPlanner = std::function<JobBody(Job&)>;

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
  PlannedJob(const Resources& resources, ResourceGrant::Lifetime lifetime, const JobPlanner& plan,
             SharedCache shared = {});

  Job& job() { return *job_; }
  void work() { work_(); }

 private:
  struct Setting {
    Resources resources;
    bool low_memory = false;
  };

  std::vector<Setting> settings() const;
  /// Returns the smallest budget for this setting. If that fits, the job is made and its budget is
  /// resolved.
  Index try_setting(const Setting& setting, const JobPlanner& plan, SharedCache shared);
  /// Returns the smallest budget that it found. If that fits, the job is made.
  Index try_to_fit(const JobPlanner& plan, SharedCache shared);

  ResourceGrant resource_grant_;
  std::optional<Job> job_;
  JobBody work_;
  Index min_device_bytes_ = INT64_MAX;  // The minimum over the settings tried so far.
};

/// The smallest budget in which a job runs.
Index min_budget(Resources resources, const JobPlanner& plan);

/// Plans a job, and does its work.
Report run_job(const Resources& resources, const JobPlanner& plan, SharedCache shared = {});

}  // namespace tilewise
