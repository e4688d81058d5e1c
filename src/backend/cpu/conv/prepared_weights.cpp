#include "backend/cpu/conv/prepared_weights.hpp"

#include "backend/cpu/prefault.hpp"
#include "base/text.hpp"

namespace tilewise::cpu {

Buffer prepared_weights(Job& job, const Convolution& op, std::string_view layout, Index bytes,
                        const std::function<void(const Buffer&)>& fill) {
  // The key has all that any layout depends on.
  std::string key = text("{} {} {} {}", layout, op.transposed, op.groups, join(op.input_channels));
  for (const SlidingWindow& window : op.window)
    key += text(" {} {} {} {}", window.kernel, window.stride, window.dilation, window.pad_begin);
  key.append(reinterpret_cast<const char*>(op.scale.data()), op.scale.size() * sizeof(float));
  return job.budget().allocate_cached(bytes, {op.weights.identity(), std::move(key)},
                                      [&](const Buffer& weights) {
                                        prefault(job, weights);
                                        fill(weights);
                                      });
}

}  // namespace tilewise::cpu
