#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "cost/estimate.hpp"
#include "cost/trace.hpp"
#include "memory/budget.hpp"
#include "pipeline/resume_state.hpp"
#include "pipeline/tile_cache.hpp"
#include "threads/thread_pool.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

class ProcessGroup;

/// Throws if the caller has asked the run to stop.
void check_cancelled(const Resources& resources);

/// A tile cache that outlives the jobs that use it, so that they share decoded tiles.
struct SharedCache {
  TileCache* cache = nullptr;
  Index bytes_per_job = 0;  ///< A job that needs more than this uses a cache of its own.
};

/// The state that the stages of one run (its readers, transforms, networks and sinks) share.
class Job {
 public:
  /// `resources` must state its memory and its threads. A low-memory job trades time and scratch
  /// space for memory wherever it can.
  explicit Job(const Resources& resources, bool low_memory = false, SharedCache shared = {});

  const Resources& resources() const { return resources_; }
  int threads() const { return resources_.threads; }
  /// Returns how many threads a parallel loop on the calling thread gets.
  int loop_threads() const { return ScopedThreadLimit::limit(threads()); }
  bool low_memory() const { return low_memory_; }
  Budget& budget() { return budget_; }
  /// Returns the budget of the GPU's memory, or null until a stage opens one.
  Budget* device_budget() { return device_budget_ ? &*device_budget_ : nullptr; }
  Budget& open_device_budget(Index limit) { return device_budget_.emplace(limit); }
  CostEstimator& cost_estimator() { return cost_estimator_; }
  const Rates& rates();
  /// Claims room for a source's tiles, as `TileCache::add_reader` does.
  TileCache& cache_for(Index source, const TileCache::Needs& needs);
  const TileCache& own_cache() const { return cache_; }

  /// Returns the MPI ranks that run this same pipeline, each on a part of the image, and compute
  /// its statistics together. Set it before any stage is planned.
  ProcessGroup& group() const { return *group_; }
  void set_group(ProcessGroup& group);

  /// Makes the run resumable. Call it before any stage is planned.
  void set_resume_state(ResumeState* state, Index time);
  /// Calls `plan` with its own key in the ResumeState. The key is the same in every run of this
  /// pipeline, even if restored results let other stages skip part of their planning.
  template <class Plan>
  auto with_resume_slot(Plan plan) {
    const ResumeSlot own = resume_.parent.child(resume_.children++);
    const auto outer = std::exchange(resume_, {own});
    auto result = plan(own);
    resume_ = outer;
    return result;
  }

  /// Ends planning, once the budget is resolved, and passes on the warnings held back until now.
  void begin();

  void set_tracer(Tracer* tracer) { tracer_ = tracer; }
  TraceSpan span(Stage stage, std::string_view name) const { return {tracer_, stage, name}; }

  /// `tilewise::parallel_for` on this job's threads, cancellable between items.
  void parallel_for(Index count, const LoopBody& body) const;
  void check_cancelled() const { tilewise::check_cancelled(resources_); }

  // The functions below are thread-safe.
  void warn(const Message& warning);
  void report_progress(std::string_view stage, double fraction);
  void count(Index Report::* counter, Index amount = 1);
  Report report();

 private:
  Resources resources_;
  bool low_memory_;
  Budget budget_;
  std::optional<Budget> device_budget_;
  CostEstimator cost_estimator_;
  std::optional<Rates> rates_;
  Tracer* tracer_ = nullptr;
  TileCache cache_;
  SharedCache shared_;
  ProcessGroup* group_;
  struct {
    ResumeSlot parent;
    Index children = 0;
  } resume_;
  std::mutex mutex_;
  bool begun_ = false;
  Report report_;
};

}  // namespace tilewise
