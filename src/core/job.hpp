#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>

#include "core/budget.hpp"
#include "core/thread_pool.hpp"
#include "core/tile_cache.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// Throws if the caller has asked the run to stop.
void check_cancelled(const Resources& resources);

/// Everything that the stages of one run share.
class Job {
 public:
  /// `resources` must state its memory and its threads. A `frugal` job trades time and scratch
  /// space for memory wherever it can.
  explicit Job(const Resources& resources, bool frugal = false);

  const Resources& resources() const { return resources_; }
  int threads() const { return resources_.threads; }
  bool frugal() const { return frugal_; }
  Budget& budget() { return budget_; }
  TileCache& cache() { return cache_; }

  /// Ends planning: divides the budget, and passes on the warnings held back until now.
  void settle();

  /// `tilewise::parallel_for` on this job's threads, cancellable between items.
  void parallel_for(Index count, const LoopBody& body) const;
  void check_cancelled() const { tilewise::check_cancelled(resources_); }

  // These are thread-safe.
  void warn(const std::string& message);
  void report_progress(std::string_view stage, double fraction);
  void count(Index Report::* counter, Index amount = 1);
  Report report();

 private:
  Resources resources_;
  bool frugal_;
  Budget budget_;
  TileCache cache_;
  std::mutex mutex_;
  bool settled_ = false;
  Report report_;
};

/// Builds a chain of stages, claiming memory and reading no pixel. Returns what runs the chain.
using JobPlanner = std::function<std::function<void()>(Job&)>;

/// Plans the fastest job that fits the budget, and runs it. If none fits, fails with the smallest
/// budget that would do.
Report run_job(Resources resources, const JobPlanner& plan);

}  // namespace tilewise
