#pragma once

#include <mutex>

#include "cluster/batch/batch.hpp"
#include "core/courier.hpp"

namespace tilewise {

/// The queue of errands, which lies on the root. Any worker of any rank may draw from it.
class Dispatch {
 public:
  /// Collective. `workers` is this rank's count. Each must draw until it gets nothing.
  Dispatch(Group& group, std::vector<Index> order, int workers,
           std::function<void(Index, const Outcome&)> on_outcome);

  std::optional<Index> draw();
  void report(Index errand, const Outcome& outcome);
  /// Waits for the workers of other ranks.
  std::vector<Outcome> finish();

 private:
  void serve(int workers);

  Group& group_;
  std::vector<Index> order_;
  std::function<void(Index, const Outcome&)> on_outcome_;
  std::atomic<size_t> drawn_ = 0;
  std::mutex mutex_;
  std::vector<Outcome> outcomes_;
  std::optional<Courier> server_;
};

}  // namespace tilewise
