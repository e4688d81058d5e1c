#pragma once

#include "plan/request.hpp"

namespace tilewise {

/// Predicts an algorithm's times: the analytical model's, scaled to match any measured timings.
class CostModel {
 public:
  /// `factor` is the scale from `calibrate_algorithms`, used if nothing was measured.
  CostModel(const AlgorithmInfo& info, int batch, int workers, double factor,
            const TimingCache::Table& measured);

  const AlgorithmInfo& info() const { return info_; }
  bool is_measured() const { return !samples_.empty(); }

  /// Returns the time relative to the analytical model's.
  double ratio(const Extent& box) const;
  /// A lower bound over all calls.
  double min_seconds_per_pixel() const;
  /// Returns a call with its tiles, and its time on all workers.
  MicroBatch call(const Extent& box, int axis) const;
  /// Returns the workspace of any call, if that does not grow with the call.
  Index min_workspace_bytes() const { return for_all_workers(info_.workspace_per_call); }

 private:
  struct Sample {
    Index tiles;
    Extent box;
    double ratio;
  };

  Index for_all_workers(Index bytes) const { return workers_ * round_up(bytes, Group::kAlignment); }

  AlgorithmInfo info_;
  int batch_;
  int workers_;
  double factor_;
  std::vector<Sample> samples_;  // Sorted by their tiles.
};

/// For each node, its algorithms in the device's order. An input has none.
using CostModels = std::vector<std::vector<CostModel>>;
CostModels cost_models_of(const Graph& graph, const PlanRequest& request, Device& device);

Layer layer_of(const Graph& graph, int node, const PlanRequest& request);

// The keys in a `TimingCache`: of a layer's table, and of one call's timing in that table.
std::string timing_key(const Graph& graph, int node, const PlanRequest& request);
std::string timing_name(Algorithm algorithm, const Extent& box);

}  // namespace tilewise
