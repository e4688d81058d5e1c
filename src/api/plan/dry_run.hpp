#pragma once

#include "api/plan/estimate.hpp"
#include "api/saving.hpp"

namespace tilewise {

/// Plans `Image::save` and does not run it. Its outputs are opened, empty, in a temporary folder.
class DryRun {
 public:
  DryRun(Image image, const std::filesystem::path& path, SaveOptions options,
         const Resources& resources);

  Estimate estimate();
  /// Like `estimate`, but leaves out `min_memory`, which takes more planning.
  Estimate rough_estimate() { return estimate_with(resources_); }
  /// Plots predicted time against the memory budget, and marks the budget of `own`.
  void plot(const std::filesystem::path& path, const Estimate& own);
  /// Times the layers of the run's networks. Returns how many timings are new.
  Index tune();

 private:
  JobPlanner planner();
  Estimate estimate_with(const Resources& resources);

  Image image_;
  Resources resources_;
  TemporaryFolder folder_;
  std::filesystem::path path_;
  SaveOptions options_;
  // With its own cache, planning neither uses nor changes a model's `WarmState`.
  BufferCache buffers_;
  std::optional<PendingOutput> output_;
};

}  // namespace tilewise
