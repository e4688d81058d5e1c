#pragma once

#include "cluster/batch/work_items.hpp"
#include "tilewise/image.hpp"

namespace tilewise {

/// Returns the lazy result for one file. Several threads call it at once.
using MakeImage = std::function<Image(const WorkItem&)>;

struct Outcome {
  enum class Status { done, skipped, failed };

  Status status = Status::failed;
  int rank = 0;
  double seconds = 0;
  std::string error;
  std::vector<std::string> warnings;
};

struct BatchReport {
  std::vector<Outcome> outcomes;  ///< One for each file. Only the root rank has them.
  int workers = 0;                ///< How many files this rank ran at once.
};

/// Collective. Hands the files to whichever worker thread is free, on any rank, the largest first.
/// The root calls `on_outcome` as each file ends, one call at a time.
BatchReport run_batch(ProcessGroup& group, const WorkItems& items, const MakeImage& make_image,
                      const Resources& resources,
                      const std::function<void(Index item, const Outcome&)>& on_outcome);

}  // namespace tilewise
