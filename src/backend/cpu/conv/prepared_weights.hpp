#pragma once

#include "graph/ops/convolution.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {

/// Returns a convolution's weights in the layout that `layout` names: from the job's cache, or else
/// as `fill` writes them.
Buffer prepared_weights(Job& job, const Convolution& op, std::string_view layout, Index bytes,
                        const std::function<void(const Buffer&)>& fill);

}  // namespace tilewise::cpu
