#pragma once

#include "cluster/batch/work_items.hpp"
#include "tilewise/image.hpp"

namespace tilewise {

/// The lazy result for one file. Several threads call it at once.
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
  std::vector<Outcome> outcomes;  ///< Only the root has them.
  int workers = 0;                ///< This rank's.
};

/// Collective. Hands the files to whichever worker is free, the largest first. The root is told of
/// each as it ends, one at a time.
BatchReport run_batch(ProcessGroup& group, const WorkItems& items, const MakeImage& make_image,
                      const Resources& resources,
                      const std::function<void(Index item, const Outcome&)>& on_outcome);

}  // namespace tilewise
