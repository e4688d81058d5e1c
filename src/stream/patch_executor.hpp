#pragma once

#include "plan/planner.hpp"
#include "stream/executor.hpp"
#include "stream/network_claim.hpp"
#include "stream/patch_model.hpp"

namespace tilewise {

/// Runs a graph on patches: one at a time, or some of them as the planes of a stack.
class PatchExecutor final : public PatchModel::Runner {
 public:
  struct Order {
    Extent extent;             ///< Of a patch. The graph's inputs may be larger, and are 0 there.
    std::vector<Box> regions;  ///< What is wanted of each output.
    Index batch = 1;           ///< About how many patches a run will have.
    Effort load;               ///< To read a pixel of an input.
    Precision precision = Precision::fp32;
    Index least_on_host = 0;
  };

  PatchExecutor(Job& job, const Graph& graph, const Order& order);

  Plan::Network& describe(Index patches, Plan& plan) override;
  Index tune() override;
  void start() override;
  void run(const PatchModel::Patches& patches) override;

  /// By the planner, once the budget is settled: for a run of one patch, and for each of many.
  std::array<double, 2> predicted_seconds();

 private:
  struct Batching {
    Batching(Graph source, Index count, PlanRequest request, Device& device);

    double seconds(const Grant& grant);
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

  Batching& fastest(const Grant& grant);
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
