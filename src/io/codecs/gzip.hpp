#pragma once

#include "pipeline/job.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Compresses a whole file into one gzip stream, on all of the job's threads.
using Gzip = std::function<void(const File& from, const File& to)>;

/// Claims the memory.
Gzip plan_gzip(Job& job);

}  // namespace tilewise
