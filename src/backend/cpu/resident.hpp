#pragma once

#include "core/job.hpp"

namespace tilewise::cpu {

/// Has all threads bring in a buffer's pages. Left to a kernel, whose threads work side by side,
/// they would queue for one page after another.
void make_resident(const Job& job, const Buffer& buffer);
Buffer allocate_resident(Job& job, Index bytes);

}  // namespace tilewise::cpu
