#pragma once

#include "core/job.hpp"
#include "core/sink.hpp"

namespace tilewise {

/// As `plan_transfer`, but each rank of the job's group reads a part of the array, and sends it to
/// the root. Only that has the sink, and all are told its layout.
std::function<void()> plan_gathering(Job& job, const Array& array, const Sink::Layout& layout,
                                     std::shared_ptr<Sink> sink, const std::string& stage);

/// The part of an image that a rank reads. One that has none reads a pixel all the same, as the
/// stages behind it may need all ranks for a statistic.
inline Box something_of(const Box& part) { return part.empty() ? Box::of({1, 1, 1}) : part; }

}  // namespace tilewise
