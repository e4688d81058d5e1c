#include "pipeline/job.hpp"

#include <atomic>

#include "base/error.hpp"
#include "distributed/process_group.hpp"

namespace tilewise {
namespace {

constexpr size_t kMostWarnings = 100;

}  // namespace

Job::Job(const Resources& resources, bool low_memory, SharedCache shared)
    : resources_(resources),
      low_memory_(low_memory),
      budget_(resources.memory),
      cache_(budget_),
      shared_(shared),
      group_(&ProcessGroup::self()),
      report_{.memory = resources.memory, .threads = resources.threads} {}

TileCache& Job::cache_for(Index source, const TileCache::Needs& needs) {
  if (shared_.cache != nullptr && needs.is_shareable && needs.min_bytes <= shared_.bytes_per_job)
    return *shared_.cache;
  cache_.add_reader(source, needs);
  return cache_;
}

void Job::set_group(ProcessGroup& group) {
  group_ = &group;
  if (resources_.whole_process) budget_.reserve(ProcessGroup::overhead_bytes(group.size()));
}

// Only a single rank resumes, as a rank that skipped passes would leave the others waiting in them.
void Job::set_resume_state(ResumeState* state, Index time) {
  if (group_->size() == 1) resume_ = {{state, time == 0 ? "stage" : text("time{}", time)}};
}

const Rates& Job::rates() { return rates_ ? *rates_ : rates_.emplace(Rates::stored()); }

void Job::begin() {
  begun_ = true;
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
  if (resources.cancelled && resources.cancelled()) {
    throw CancelledError("interrupted").with_hint("no output was written");
  }
}

void Job::warn(const Message& warning) {
  const std::string message = warning.text(resources_.wording);
  const std::lock_guard lock(mutex_);
  std::vector<std::string>& warnings = report_.warnings;
  if (warnings.size() > kMostWarnings || std::ranges::count(warnings, message) > 0) return;
  warnings.push_back(warnings.size() < kMostWarnings ? message : "more warnings are not shown");
  if (begun_ && resources_.on_warning) resources_.on_warning(warnings.back());
}

void Job::report_progress(std::string_view stage, double fraction) {
  if (!resources_.on_progress) return;
  // A thread skips its report rather than wait for another's, unless a stage begins or ends.
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock && fraction > 0 && fraction < 1) return;
  if (!lock) lock.lock();
  resources_.on_progress(stage, fraction);
}

void Job::count(Index Report::* counter, Index amount) {
  std::atomic_ref(report_.*counter).fetch_add(amount, std::memory_order_relaxed);
}

Report Job::report() {
  const std::lock_guard lock(mutex_);
  if (device_budget_) {
    report_.device_memory = device_budget_->limit();
    report_.device_peak = device_budget_->peak();
  }
  return report_;
}

}  // namespace tilewise
