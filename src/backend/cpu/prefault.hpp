#pragma once

#include "pipeline/job.hpp"

namespace tilewise::cpu {

/// Touches a buffer's pages up front, on all threads. Kernels are single-threaded, so their tasks
/// would otherwise take the page faults one at a time.
void prefault(const Job& job, const Buffer& buffer);
Buffer allocate_prefaulted(Job& job, Index bytes);

}  // namespace tilewise::cpu
