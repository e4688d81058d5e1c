#include "graph/autodiff/backward_convolution.hpp"

namespace tilewise {
namespace {

// Those of `op` from its input channel `first` on, scaled, in the layout of `back`.
std::vector<float> backward_weights(const Convolution& op, const Convolution& back, int first,
                                    bool mirrors) {
  const Index taps = volume(op.kernel());
  const Index ins = back.out_channels / op.groups;
  const Index outs = op.out_channels / op.groups;
  std::vector<float> weights(op.out_channels * ins * taps);
  const Index step = back.filter_offset(1, 0);
  const Index own_step = op.filter_offset(0, 1);
  for (Index out = 0; out < op.out_channels; ++out) {
    const float* from = op.filter(out, first);
    const Index to = back.filter_offset(out / outs * ins, out % outs);
    for (Index in = 0; in < ins; ++in) {
      for (Index t = 0; t < taps; ++t)
        weights[to + in * step + (mirrors ? taps - 1 - t : t)] =
            from[in * own_step + t] * op.scale[out];
    }
  }
  return weights;
}

}  // namespace

// With a stride of 1 it is an ordinary one, with mirrored kernels, for which there are faster
// algorithms. A transposed one has the same layout, so for a few pixels it is better, if it can
// share the weights.
Convolution backward_data_of(const Graph::Node& node, int samples, int first, int count) {
  constexpr Index kFewPixels = 64;
  const auto& op = std::get<Convolution>(*node.op);
  const auto keeps_pace = [](const SlidingWindow& window) {
    return window.stride == 1 && std::max(window.pad_begin, window.pad_end) < window.span();
  };
  const bool covers_all = volume(node.extent) == 1 && volume(op.kernel()) > 1;
  const bool can_share = count == op.in_channels() && !node.param_provenance.learns_scale() &&
                         std::ranges::count(op.scale, 1) == op.out_channels;
  const bool mirrors = !op.transposed && !covers_all &&
                       std::ranges::all_of(op.window, keeps_pace) &&
                       (!can_share || samples * volume(node.extent) > kFewPixels);
  Convolution back = {.window = op.window,
                      .transposed = !op.transposed && !mirrors,
                      .groups = op.groups,
                      .input_channels = {op.out_channels},
                      .out_channels = count,
                      .scale = std::vector(count, 1.0F),
                      .bias = std::vector(count, 0.0F)};
  for (SlidingWindow& window : back.window) {
    if (back.transposed && covers_all) window.stride = window.span();  // One tap for each pixel.
    if (!mirrors) continue;
    window.pad_begin = window.span() - 1 - window.pad_begin;
    window.pad_end = window.span() - 1 - window.pad_end;
  }
  if (can_share && !mirrors) {
    back.weights = op.weights;
    return back;
  }
  back.weights = Weights::computed(
      Index{op.out_channels} * (count / op.groups) * volume(op.kernel()),
      [op, back, first, mirrors] { return backward_weights(op, back, first, mirrors); });
  return back;
}

}  // namespace tilewise
