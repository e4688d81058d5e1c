#pragma once

#include "inference/network_claim.hpp"
#include "inference/patch_model.hpp"
#include "plan/planner.hpp"
#include "runtime/executor.hpp"

namespace tilewise {

/// Runs a graph on patches: one at a time, or some of them as the planes of a stack.
class PatchExecutor final : public PatchModel::Runner {
 public:
  struct Config {
    Extent extent;  ///< The size of a patch. The graph's inputs may be larger, and are 0 there.
    std::vector<Box> regions;  ///< What is wanted of each output.
    Index batch = 1;           ///< About how many patches a run will have.
    WorkEstimate load;         ///< The work to read a pixel of an input.
    Precision precision = Precision::fp32;
    Index min_host_bytes = 0;
  };

  PatchExecutor(Job& job, const Graph& graph, const Config& config);

  PlanReport::Network& describe(Index patches, PlanReport& plan) override;
  Index tune() override;
  void start() override;
  void run(const PatchModel::Patches& patches) override;

  /// Returns the planner's time for a run of one patch, and for each patch of many. Call it once
  /// the budget is resolved.
  std::array<double, 2> predicted_seconds();

 private:
  struct Batching {
    Batching(Graph source, Index count, PlanRequest request, Device& device);

    double seconds(const MemoryLimit& grant);
    template <class Visit>
    void for_each_patch(const View& view, Visit visit) const;

    Index patches;
    Graph graph;
    Planner planner;
  };
  struct FunctionReader final : Reader {
    void read(const View& out) override { fill(out); }
    std::function<void(const View&)> fill;
  };

  Batching& fastest(const MemoryLimit& grant);
  void run_batch(const PatchModel::Patches& patches, Index first);

  Job& job_;
  Box patch_;
  std::unique_ptr<Device> device_;
  std::deque<Batching> batchings_;
  std::optional<NetworkClaim> claim_;
  Batching* chosen_ = nullptr;
  std::vector<FunctionReader> readers_;
  std::optional<Executor> executor_;
};

}  // namespace tilewise
