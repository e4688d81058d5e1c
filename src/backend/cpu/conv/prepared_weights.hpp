#pragma once

#include "graph/ops/convolution.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {

/// Returns a convolution's weights in the layout that `layout` names: from the job's cache, or else
/// as `fill` writes them.
Buffer prepared_weights(Job& job, const Convolution& op, std::string_view layout, Index bytes,
                        const std::function<void(const Buffer&)>& fill);

/// Returns, for each input channel of a group, the root mean square of its scaled weights. It and
/// its reciprocal are finite, unless it is 0.
std::vector<float> weight_sizes(const Convolution& op, Index group);

}  // namespace tilewise::cpu
