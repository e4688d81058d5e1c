#pragma once

#include "core/job.hpp"

namespace tilewise::cpu {

/// A buffer whose pages all threads have brought in. Left to a kernel, whose threads work side by
/// side, they would queue for one page after another.
Buffer allocate_resident(Job& job, Index bytes);

}  // namespace tilewise::cpu
