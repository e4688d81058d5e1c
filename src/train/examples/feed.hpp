#pragma once

#include "core/array.hpp"
#include "core/job.hpp"
#include "train/cells.hpp"

namespace tilewise {

/// Samples of one shape that go through a network together.
struct Feed {
  std::vector<Index> examples;
  std::vector<ArrayPtr> images;  ///< As float32, as are the masks.
  std::vector<ArrayPtr> masks;
  std::vector<float> values;  ///< Each one's in turn.
  std::optional<Cells> tissue;
};

/// A job for the readers of one feed, within a part of another job's budget.
class FeedJob {
 public:
  /// The regions are those of the images and of the masks, which are padded to them.
  FeedJob(const Resources& resources, const Feed& feed, const std::array<Box, 2>& regions,
          float ignored);

  /// Those of the images and those of the masks.
  std::vector<std::vector<Reader*>> start();
  Index least_bytes() { return job_->budget().least(); }
  const Effort& effort_per_pixel() const { return effort_; }

 private:
  std::optional<Job> job_;
  std::array<std::vector<std::unique_ptr<Reader>>, 2> readers_;
  Effort effort_;
};

}  // namespace tilewise
