#include "train/examples/sample_batch.hpp"

#include "pipeline/run.hpp"
#include "transform/geometry/border.hpp"

namespace tilewise {

ReaderJob::ReaderJob(const Resources& resources, const SampleBatch& micro_batch,
                     const std::array<Box, 2>& regions, float ignored) {
  for (const bool low_memory : {false, true}) {
    readers_ = {};
    Job& job = job_.emplace(resources, low_memory);
    const WorkEstimate work = job.cost_estimator().measure_nested([&] {
      for (const ArrayPtr& image : micro_batch.images)
        readers_[0].push_back(open_with_border(*image, job, regions[0], Border::constant, 0));
    });
    for (const ArrayPtr& mask : micro_batch.masks)
      readers_[1].push_back(open_with_border(*mask, job, regions[1], Border::constant, ignored));
    work_estimate_ =
        work * (1 / static_cast<double>(regions[0].volume() * std::ssize(micro_batch.images)));
    if (min_bytes() <= resources.memory) break;
  }
}

std::vector<std::vector<Reader*>> ReaderJob::start() {
  if (min_bytes() > job_->budget().limit())
    throw BudgetTooSmall(job_->budget().limit(), min_bytes());
  job_->budget().resolve();
  job_->begin();
  std::vector<std::vector<Reader*>> inputs;
  for (const auto& readers : readers_) {
    inputs.emplace_back();
    for (const auto& reader : readers) inputs.back().emplace_back(reader.get())->start();
  }
  return inputs;
}

}  // namespace tilewise
