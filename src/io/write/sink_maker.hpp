#pragma once

#include <functional>
#include <memory>

#include "array/sink.hpp"

namespace tilewise {

/// Makes the sink for one time point of a file. Each time point is a job of its own, and they run
/// in order. It may be called for several jobs of one time point, of which only the last runs.
using SinkMaker = std::function<std::unique_ptr<Sink>(Job& job, Index time)>;

}  // namespace tilewise
