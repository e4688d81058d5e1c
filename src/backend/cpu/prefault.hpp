#pragma once

#include "pipeline/job.hpp"

namespace tilewise::cpu {

/// Touches a buffer's pages on all threads. A kernel's threads work on neighbouring memory, so they
/// would queue for one page fault after another.
void prefault(const Job& job, const Buffer& buffer);
Buffer allocate_prefaulted(Job& job, Index bytes);

}  // namespace tilewise::cpu
