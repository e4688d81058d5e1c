#pragma once

#include "array/array.hpp"
#include "pipeline/job.hpp"
#include "train/execution/owned_mask.hpp"

namespace tilewise {

/// A micro-batch: samples of one shape that go through a network together.
struct SampleBatch {
  std::vector<Index> examples;
  std::vector<ArrayPtr> images;  ///< The images and the masks are float32.
  std::vector<ArrayPtr> masks;
  std::vector<float> values;  ///< The values of each example in turn.
  std::optional<OwnedMask> tissue;
};

/// A job for the readers of one feed, within a part of another job's budget.
class ReaderJob {
 public:
  /// The regions are those of the images and of the masks, which are padded to them.
  ReaderJob(const Resources& resources, const SampleBatch& micro_batch,
            const std::array<Box, 2>& regions, float ignored);

  /// Returns the readers of the images and those of the masks.
  std::vector<std::vector<Reader*>> start();
  Index min_bytes() { return job_->budget().min_bytes(); }
  const WorkEstimate& work_estimate_per_pixel() const { return work_estimate_; }

 private:
  std::optional<Job> job_;
  std::array<std::vector<std::unique_ptr<Reader>>, 2> readers_;
  WorkEstimate work_estimate_;
};

}  // namespace tilewise
