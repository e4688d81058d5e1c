#include "serve/models/statistics.hpp"

#include <algorithm>

namespace tilewise::serve {
namespace {

constexpr size_t kMostLatest = 4096;
constexpr double kRecentSeconds = 10;
constexpr size_t kMostBatchSizes = 1024;

}  // namespace

void ModelStatistics::add_run(Index rows, const std::array<double, 3>& stages) {
  using namespace std::chrono;
  const std::lock_guard lock(mutex_);
  ++totals_.runs;
  totals_.rows += rows;
  totals_.last_milliseconds =
      duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
  if (totals_.batches.size() >= kMostBatchSizes && !totals_.batches.contains(rows)) return;
  for (size_t i = 0; i < stages.size(); ++i) totals_.batches[rows][i].add(stages[i]);
}

void ModelStatistics::add_success(double latency, double queued,
                                  const std::array<double, 3>& stages) {
  const std::lock_guard lock(mutex_);
  totals_.succeeded.add(latency);
  totals_.queued.add(queued);
  for (size_t i = 0; i < stages.size(); ++i) totals_.stages[i].add(stages[i]);
  for (size_t i = 0; i < totals_.within.size(); ++i)
    totals_.within[i] += latency <= Totals::kLatencyBounds[i] ? 1 : 0;
  if (latest_.size() == kMostLatest) latest_.pop_front();
  latest_.emplace_back(Clock::now(), latency);
}

void ModelStatistics::add_failure(double latency) {
  const std::lock_guard lock(mutex_);
  totals_.failed.add(latency);
}

Totals ModelStatistics::totals() const {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  std::vector<double> latencies;
  for (const auto& [time, latency] : latest_) {
    if (seconds_between(time, now) < kRecentSeconds) latencies.push_back(latency);
  }
  Totals totals = totals_;
  if (latencies.empty()) return totals;
  std::ranges::sort(latencies);
  const size_t count = latencies.size();
  const double span =
      count == kMostLatest ? seconds_between(latest_.front().first, now) : kRecentSeconds;
  totals.recent = {static_cast<double>(count) / span, latencies[count / 2],
                   latencies[count * 99 / 100]};
  return totals;
}

}  // namespace tilewise::serve
