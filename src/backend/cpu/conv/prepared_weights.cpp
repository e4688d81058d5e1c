#include "backend/cpu/conv/prepared_weights.hpp"

#include <cmath>
#include "backend/cpu/prefault.hpp"
#include "base/text.hpp"

namespace tilewise::cpu {

Buffer prepared_weights(Job& job, const Convolution& op, std::string_view layout, Index bytes,
                        const std::function<void(const Buffer&)>& fill) {
  // The key has all that any layout depends on.
  std::string key = text("{} {} {} {}", layout, op.transposed, op.groups, join(op.input_channels));
  for (const SlidingWindow& window : op.window)
    key += text(" {} {} {} {}", window.kernel, window.stride, window.dilation, window.pad_begin);
  if (op.input_grid) key += text(" {} {}", op.input_grid->scale, op.input_grid->zero_point);
  key.append(reinterpret_cast<const char*>(op.scale.data()), op.scale.size() * sizeof(float));
  return job.budget().allocate_cached(bytes, {op.weights.identity(), std::move(key)},
                                      [&](const Buffer& weights) {
                                        prefault(job, weights);
                                        fill(weights);
                                      });
}

std::vector<float> weight_sizes(const Convolution& op, Index group) {
  constexpr double kLargestSize = 0x1p100;
  const Index outs = op.out_channels / op.groups;
  const Index ins = op.in_channels() / op.groups;
  const Index taps = volume(op.kernel());
  const Index in_stride = op.filter_offset(0, 1);
  std::vector<double> squares(ins);
  for (Index out = group * outs; out < (group + 1) * outs; ++out) {
    const float* filter = op.filter(out, 0);
    const double scale = op.scale[out];
    for (Index in = 0; in < ins; ++in, filter += in_stride) {
      double own = 0;
      for (Index t = 0; t < taps; ++t) own += double{filter[t]} * filter[t];
      if (std::isfinite(own * scale)) squares[in] += own * scale * scale;
    }
  }
  std::vector<float> sizes(ins);
  std::ranges::transform(squares, sizes.begin(), [&](double sum) {
    const double size = std::sqrt(sum / static_cast<double>(outs * taps));
    return sum > 0 ? static_cast<float>(std::clamp(size, 1 / kLargestSize, kLargestSize)) : 0;
  });
  return sizes;
}

}  // namespace tilewise::cpu
