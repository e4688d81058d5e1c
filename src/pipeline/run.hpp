#pragma once

#include "pipeline/job.hpp"
#include "pipeline/resource_grant.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// An upper bound on the memory of a process that has only opened its files. Using this instead of
/// the measured value, which varies slightly, makes the smallest budget the same from run to run.
inline constexpr Index kIdleProcessBytes = 22 * kMiB;

/// Runs a job's stages (its readers, transforms, networks and sinks), and owns them.
using JobBody = std::function<void()>;
/// Builds a job's stages. They claim memory from its budget, but read no pixel yet.
using JobPlanner = std::function<JobBody(Job&)>;

class BudgetTooSmall : public Error {
 public:
  BudgetTooSmall(Index given, Index needed);
  Index needed() const { return needed_; }

 private:
  Index needed_;
};

/// The fastest job that fits the budget. If none fits, the constructor fails, and the error gives
/// the smallest sufficient budget.
class PlannedJob {
 public:
  PlannedJob(const Resources& resources, ResourceGrant::Lifetime lifetime, const JobPlanner& plan,
             SharedCache shared = {});

  Job& job() { return *job_; }
  void work() { work_(); }

 private:
  /// One candidate configuration of the job: a thread count, with or without low-memory mode.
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
