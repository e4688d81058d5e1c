#pragma once

#include <any>
#include <functional>
#include <utility>
#include <vector>

#include "base/box.hpp"
#include "cost/work.hpp"

namespace tilewise {

/// What a Job will do, as far as that is known before a pixel is read.
struct PlanReport {
  WorkEstimate work_estimate;   ///< The work that `Rates` converts to seconds.
  double modelled_seconds = 0;  ///< The time of stages that have a cost model of their own.
  double gemm_seconds = 0;      ///< The part of `modelled_seconds` that GEMMs take.
  double overlap_seconds = 0;   ///< The time saved by stages that run in parallel.
  /// The time lost by stages that have less memory than they could use.
  double memory_penalty_seconds = 0;
  Index unused_bytes = 0;    ///< Granted, but never touched.
  Index unloaded_bytes = 0;  ///< Reserved for model weights that are not loaded yet.
  Index scratch_bytes = 0;
  /// Each stage's own report. The types belong to higher-level modules, which this cannot include.
  std::vector<std::any> details;

  double seconds(const Rates& rates, int threads) const {
    return rates.time_cost(work_estimate).seconds(threads) + modelled_seconds - overlap_seconds;
  }
};

/// Collects the work that a job's stages, such as readers and networks, declare as they are opened.
class CostEstimator {
 public:
  /// A stage whose work depends on its share of the budget. Its functions are called once
  /// `Budget::resolve` has divided the memory.
  struct DeferredStage {
    std::function<void(PlanReport&)> describe;
    std::function<Index()> tune;  ///< Times its kernels, and returns how many timings are new.
  };

  /// Adds the work of reading a region once.
  void add(const WorkEstimate& work) { per_read_ += work; }
  /// Calls `open`, and returns the work that it added, for the caller to multiply or to `commit`.
  template <class Open>
  WorkEstimate measure_nested(Open open) {
    const WorkEstimate outer = std::exchange(per_read_, {});
    open();
    return std::exchange(per_read_, outer);
  }
  /// Adds work that is done once, however often its result is read.
  void commit(const WorkEstimate& work) { fixed_.work_estimate += work; }
  void add_scratch(Index bytes) { fixed_.scratch_bytes += bytes; }
  void add_unloaded(Index bytes) { fixed_.unloaded_bytes += bytes; }
  void add(DeferredStage stage) { deferred_.push_back(std::move(stage)); }

  const std::vector<DeferredStage>& deferred() const { return deferred_; }
  PlanReport plan() const {
    PlanReport plan = fixed_;
    plan.work_estimate += per_read_;
    for (const DeferredStage& stage : deferred_) stage.describe(plan);
    return plan;
  }

 private:
  WorkEstimate per_read_;
  PlanReport fixed_;
  std::vector<DeferredStage> deferred_;
};

}  // namespace tilewise
