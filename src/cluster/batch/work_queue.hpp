#pragma once

#include <mutex>

#include "cluster/batch/batch.hpp"
#include "distributed/comm_thread.hpp"

namespace tilewise {

/// The queue of work items, which lives on the root. Any worker of any rank may pop from it.
class WorkQueue {
 public:
  /// Collective. `workers` is this rank's count. Each must pop until it gets nothing.
  WorkQueue(ProcessGroup& group, std::vector<Index> order, int workers,
            std::function<void(Index, const Outcome&)> on_outcome);

  std::optional<Index> pop();
  void report(Index item, const Outcome& outcome);
  /// Waits for the workers of other ranks.
  std::vector<Outcome> finish();

 private:
  void serve(int workers);

  ProcessGroup& group_;
  std::vector<Index> order_;
  std::function<void(Index, const Outcome&)> on_outcome_;
  std::atomic<size_t> popped_ = 0;
  std::mutex mutex_;
  std::vector<Outcome> outcomes_;
  std::optional<CommThread> server_;
};

}  // namespace tilewise
