#pragma once

#include "array/sink.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// As `plan_transfer`, but each rank of the job's group reads a part of the array, and sends it to
/// the root. Only the root has the sink, and all ranks are given its layout.
std::function<void()> plan_gather(Job& job, const Array& array, const Sink::Layout& layout,
                                  std::shared_ptr<Sink> sink, const std::string& stage);

/// Returns the part of an image that a rank reads. A rank whose part is empty still reads a pixel,
/// as upstream stages may need all ranks for a statistic.
inline Box at_least_one_pixel(const Box& part) { return part.empty() ? Box::of({1, 1, 1}) : part; }

}  // namespace tilewise
