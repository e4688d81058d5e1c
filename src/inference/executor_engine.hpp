#pragma once

#include <deque>

#include "inference/engine.hpp"
#include "runtime/session.hpp"

namespace tilewise {

/// Runs a graph on patches: one at a time, or several as the planes of a volume if that is faster.
class ExecutorEngine final : public Engine {
 public:
  struct Config {
    Extent extent;  ///< The size of a patch. The graph's inputs may be larger, and are 0 there.
    std::vector<Box> regions;  ///< What is wanted of each output.
    Index batch = 1;           ///< About how many patches a run will have.
    WorkEstimate load;         ///< The work to read a pixel of an input.
    Precision precision = Precision::fp32;
    Index min_host_bytes = 0;
    Index total = 1;  ///< About how many patches will share the prepared weights.
  };

  ExecutorEngine(Job& job, const Graph& graph, const Config& config);

  NetworkReport& describe(Index patches, PlanReport& plan) override;
  Index tune() override { return chosen().session.tune(); }
  void start() override;
  void run(const Patches& patches) override;

  /// Returns the planner's time for a run of one patch, and for each patch of many.
  std::array<double, 2> predicted_seconds();

 private:
  /// The graph for so many patches at once, and its session.
  struct Batching {
    Batching(Job& job, Device& device, const Graph& source, Index count, const Config& config);

    double seconds_per_patch(const MemoryLimit& limit) const;
    template <class Visit>
    void for_each_patch(const View& view, Visit visit) const;

    Index patches;
    Graph graph;
    Box wanted;  ///< The bounding box of the outputs' regions.
    Session session;
  };

  Batching& fastest(const MemoryLimit& limit);
  Batching& chosen();
  void run_batch(const Patches& patches, Index first);

  Box patch_;
  std::unique_ptr<Device> device_;
  std::deque<Batching> batchings_;  // The first takes one patch.
  Batching* chosen_ = nullptr;
};

}  // namespace tilewise
