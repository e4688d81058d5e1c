#pragma once

#include <variant>

#include "graph/ops/forward_ops.hpp"

// The operators that losses and gradients need beside those of the layers. Below, x is a layer's
// input, y its output, and dy the gradient with respect to y.

namespace tilewise {

/// The flat index, within `extent`, of each channel's first largest value among all of the boxes
/// that it is given. The output has each channel's index divided by `kBase`, and then each
/// remainder, as floats hold those exactly.
struct GlobalArgMax {
  static constexpr Index kBase = Index{1} << 24;

  constexpr Index flat_index(const Point& at) const {
    return (at[kZ] * extent[kY] + at[kY]) * extent[kX] + at[kX];
  }

  Extent extent{1, 1, 1};
};

/// The vector-Jacobian product of a layer, which is the gradient of its input. The first input is
/// dy, and the others depend on the layer:
///
///   ReluClip, Softmax                        y. The slope of a ReluClip is not negative.
///   Activation, ChannelAffine, ChannelPool   x
///   DepthToSpace                             none
///   Resample                                 for a maximum, its indices
///   GlobalArgMax                             its output; dy is that of the global maximum
///   Normalize                                x, and for moments of the image: those, the
///                                            `products` of dy and x, and perhaps a share
///
/// The dy of a Normalize is that of the value before its ReluClip. The share is each pixel's weight
/// in the moments.
struct Vjp {
  std::variant<ReluClip, Activation, ChannelAffine, Softmax, ChannelPool, DepthToSpace, Resample,
               GlobalArgMax, Normalize>
      layer;
  float share = 1;  ///< The share of every pixel, where no input gives it.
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
};

/// Compares scores with a target, which has one channel of labels, or a value for each score.
/// Targets that are NaN or `ignored` count for nothing.
struct Loss {
  enum class Kind { cross_entropy, binary_cross_entropy, dice, squared_error };
  static constexpr double kDiceSmoothing = 1e-5;

  Kind kind = Kind::cross_entropy;
  std::vector<float> class_weights;  ///< For cross-entropy, or empty.
  float ignored = std::numeric_limits<float>::quiet_NaN();
};

/// Adds up each sample's loss, and what its metrics need, over all of the boxes that it is given.
/// The inputs are the scores and the target.
struct LossReduce {
  /// The output begins with these totals. The loss is `loss_sum` over `loss_weight`.
  enum Total { loss_sum, loss_weight, counted, absolute_error, kTotals };
  /// These counts follow, for each channel. A prediction is the largest channel, or a positive
  /// score. The last two are the sums of probabilities that the Dice loss needs.
  enum Count { true_positives, predicted, actual, intersection, cardinality, kCounts };

  static constexpr Index at(Count count, Index channel) {
    return kTotals + channel * kCounts + count;
  }
  static constexpr int size_for(int channels) {
    return static_cast<int>(at(true_positives, channels));
  }

  Loss loss;
};

/// The gradient of a LossReduce's `loss_sum` with respect to the scores. The Dice loss takes the
/// output of the LossReduce as a third input.
struct LossGradient {
  Loss loss;
};

}  // namespace tilewise
