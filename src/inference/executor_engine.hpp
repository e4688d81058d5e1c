#pragma once

#include <deque>

#include "inference/engine.hpp"
#include "runtime/session.hpp"

namespace tilewise {

/// Runs a graph on patches, in whichever way the planner finds fastest: one at a time on all
/// threads, several as the planes of a volume, or in streams, which have one patch and one thread
/// each.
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
    /// Streams leave threads idle in a run of few patches, so they are for runs of a steady size.
    bool allows_streams = false;
  };

  ExecutorEngine(Job& job, const Graph& graph, Config config);

  NetworkReport& describe(Index patches, PlanReport& plan) override;
  Index tune() override { return chosen().session.tune(); }
  void start() override;
  void run(const Patches& patches) override;

  /// Returns the planner's time for a run of one patch, and for each patch of many.
  std::array<double, 2> predicted_seconds();

 private:
  /// One way to run the patches: a graph for so many at once, in so many streams.
  struct Batching {
    Batching(const ExecutorEngine& engine, const Graph& source, Index count, int stream_count);

    /// Returns the fastest schedule whose streams fit a limit, or null.
    const Schedule* plan(const MemoryLimit& limit) const;
    Index bytes_of(const Schedule& schedule) const;
    double seconds_per_patch(const MemoryLimit& limit) const;
    template <class Visit>
    void for_each_patch(const View& view, Visit visit) const;

    Index patches;
    int streams;
    double runs_per_patch;   ///< Runs at the same time count as one.
    Index output_bytes = 0;  ///< What each stream needs to hold its outputs until they are taken.
    Graph graph;
    Session session;
  };
  struct Stream {
    std::unique_ptr<Session> twin;  ///< The first stream has none.
    std::vector<View> outputs;
    Buffer memory;
  };

  Batching& fastest(const MemoryLimit& limit);
  Batching& chosen();
  void hold_outputs(Stream& stream) const;
  void run_round(const Patches& patches, Index first);
  void run_batch(const Patches& patches, Index first, int stream);

  Job& job_;
  Config config_;
  std::unique_ptr<Device> device_;
  std::deque<Batching> batchings_;  // The first takes one patch, on all threads.
  Batching* chosen_ = nullptr;
  std::vector<Stream> streams_;
};

}  // namespace tilewise
