#pragma once

#include <numeric>
#include <optional>

#include "graph/ops/activation.hpp"
#include "graph/ops/weights.hpp"

namespace tilewise {

/// Computes activation(relu_clip(scale * convolution + bias + residual)). The inputs are
/// concatenated along the channels, except for the last if it is the residual. What lies outside an
/// input's view is zero.
struct Convolution {
  std::array<SlidingWindow, 3> window;
  bool transposed = false;
  int groups = 1;
  std::vector<int> input_channels;  ///< The channels of each concatenated input.
  int out_channels = 0;
  /// The model's own parameter, in ONNX's layout.
  Weights weights;
  std::vector<float> scale;  ///< For each output channel, as is the bias.
  std::vector<float> bias;
  bool residual = false;
  ReluClip relu_clip;
  std::optional<Activation> activation;
  Extent output_padding{};  ///< As in ONNX's ConvTranspose.
  /// Set if the input lies on this grid, and the weights are integers that int8 holds.
  std::optional<Grid8> input_grid;

  int in_channels() const { return std::reduce(input_channels.begin(), input_channels.end()); }
  Extent kernel() const { return {window[kZ].kernel, window[kY].kernel, window[kX].kernel}; }

  /// Whether it is 1 x 1, with no stride or padding. If so, transposing changes only its layout.
  bool is_pointwise() const {
    return std::ranges::all_of(window, [](const SlidingWindow& own) {
      return own.kernel == 1 && own.stride == 1 && own.pad_begin == 0 && own.pad_end == 0;
    });
  }

  /// Returns the offset of the filter from input channel `in`, counted within its group, to output
  /// channel `out`.
  Index filter_offset(Index out, Index in) const {
    const Index ins = in_channels() / groups;
    const Index outs = out_channels / groups;
    const Index pair = transposed ? (out / outs * ins + in) * outs + out % outs : out * ins + in;
    return pair * volume(kernel());
  }
  /// Returns that filter, without `scale`.
  const float* filter(Index out, Index in) const {
    return weights->data() + filter_offset(out, in);
  }

  static constexpr OpTraits kTraits = {"Conv", OpKind::spatial};
  TensorShape shape(std::span<const TensorShape> inputs) const;
  std::string describe() const;
  AxisRelation relation(size_t input, int axis) const;
  void flip(int axis, Index input_size, Index output_size);
  void backward(BackwardBuilder& graph, int dy) const;
};

/// The gradient of a convolution's weights, summed over all boxes and samples, in ONNX's layout.
/// The first input has a pixel for each position of the window, and the second is the one that the
/// window slides over. Those are dy and x, or for a transposed convolution x and dy.
struct ConvBackwardWeights {
  std::array<SlidingWindow, 3> window;
  int groups = 1;
  int first_channels = 0;
  int second_channels = 0;

  Extent kernel() const { return {window[kZ].kernel, window[kY].kernel, window[kX].kernel}; }
  Index weights() const {
    return Index{first_channels} * (second_channels / groups) * volume(kernel());
  }

  static constexpr OpTraits kTraits = {"ConvBackwardWeights", OpKind::reduction,
                                       OpTraits::is_derived};
  std::string describe() const;
  AxisRelation relation(size_t input, int axis) const;
};

}  // namespace tilewise
