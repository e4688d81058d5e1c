#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "core/budget.hpp"
#include "core/forecast.hpp"
#include "core/notebook.hpp"
#include "core/thread_pool.hpp"
#include "core/tile_cache.hpp"
#include "core/timeline.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

class Group;

/// Throws if the caller has asked the run to stop.
void check_cancelled(const Resources& resources);

/// A tile cache that outlives the jobs that use it, so that they find each other's tiles.
struct SharedCache {
  TileCache* cache = nullptr;
  Index bytes_per_job = 0;  ///< A job that needs more than this keeps to a cache of its own.
};

/// Everything that the stages of one run share.
class Job {
 public:
  /// `resources` must state its memory and its threads. A `frugal` job trades time and scratch
  /// space for memory wherever it can.
  explicit Job(const Resources& resources, bool frugal = false, SharedCache shared = {});

  const Resources& resources() const { return resources_; }
  int threads() const { return resources_.threads; }
  /// Those that a loop on the calling thread gets.
  int team() const { return Team::limit(threads()); }
  bool frugal() const { return frugal_; }
  Budget& budget() { return budget_; }
  /// That of a GPU's memory. Null until a stage opens one.
  Budget* device_budget() { return device_budget_ ? &*device_budget_ : nullptr; }
  Budget& open_device_budget(Index limit) { return device_budget_.emplace(limit); }
  Forecast& forecast() { return forecast_; }
  const Rates& rates();
  /// Claims room for a source's tiles, as `TileCache::add_reader` does.
  TileCache& cache_for(Index source, const TileCache::Needs& needs);
  const TileCache& own_cache() const { return cache_; }

  /// The ranks that plan this same chain, each for a part of the image, and so share the work of
  /// its statistics. Set it before any stage is planned.
  Group& group() const { return *group_; }
  void share_among(Group& group);

  /// Makes the run one that can be resumed. Call it before any stage is planned.
  void keep_notes_in(Notebook* book, Index time);
  /// Calls `plan` with a place in the notebook that is the same in every run of this chain, even if
  /// what other stages find in theirs lets them plan less.
  template <class Plan>
  auto with_notes(Plan plan) {
    const Notes own = notes_.parent.child(notes_.children++);
    const auto outer = std::exchange(notes_, {own});
    auto result = plan(own);
    notes_ = outer;
    return result;
  }

  /// Ends planning, once the budget is settled: passes on the warnings held back until now.
  void begin();

  void record_in(Timeline* timeline) { timeline_ = timeline; }
  Span span(Stage stage, std::string_view name) const { return {timeline_, stage, name}; }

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
  std::optional<Budget> device_budget_;
  Forecast forecast_;
  std::optional<Rates> rates_;
  Timeline* timeline_ = nullptr;
  TileCache cache_;
  SharedCache shared_;
  Group* group_;
  struct {
    Notes parent;
    Index children = 0;
  } notes_;
  std::mutex mutex_;
  bool begun_ = false;
  Report report_;
};

}  // namespace tilewise
