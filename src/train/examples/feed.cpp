#include "train/examples/feed.hpp"

#include "core/run.hpp"
#include "transform/border.hpp"

namespace tilewise {

FeedJob::FeedJob(const Resources& resources, const Feed& feed, const std::array<Box, 2>& regions,
                 float ignored) {
  for (const bool frugal : {false, true}) {
    readers_ = {};
    Job& job = job_.emplace(resources, frugal);
    const Effort effort = job.forecast().apart([&] {
      for (const ArrayPtr& image : feed.images)
        readers_[0].push_back(open_surrounded(*image, job, regions[0], Border::constant, 0));
    });
    for (const ArrayPtr& mask : feed.masks)
      readers_[1].push_back(open_surrounded(*mask, job, regions[1], Border::constant, ignored));
    effort_ = effort * (1 / static_cast<double>(regions[0].volume() * std::ssize(feed.images)));
    if (least_bytes() <= resources.memory) break;
  }
}

std::vector<std::vector<Reader*>> FeedJob::start() {
  if (least_bytes() > job_->budget().limit())
    throw BudgetTooSmall(job_->budget().limit(), least_bytes());
  job_->budget().settle();
  job_->begin();
  std::vector<std::vector<Reader*>> inputs;
  for (const auto& readers : readers_) {
    inputs.emplace_back();
    for (const auto& reader : readers) inputs.back().emplace_back(reader.get())->start();
  }
  return inputs;
}

}  // namespace tilewise
