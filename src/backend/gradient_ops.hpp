#pragma once

#include <variant>

#include "backend/forward_ops.hpp"

// The operations that losses and gradients need beside those of the layers. Below, x is a layer's
// input, y its output, and dy the gradient by that.

namespace tilewise {

/// Where each channel's first largest value lies, among all of the boxes that it is given. A
/// pixel's number goes through the rows of `extent`. The output has each channel's number over
/// `kBase`, and then each remainder, which floats hold exactly.
struct Peak {
  static constexpr Index kBase = Index{1} << 24;

  constexpr Index number_of(const Point& at) const {
    return (at[kZ] * extent[kY] + at[kY]) * extent[kX] + at[kX];
  }

  Extent extent{1, 1, 1};
};

/// The gradient by a layer's input. The first input is dy, and the others depend on the layer:
///
///     Rectifier, Softmax                       y. A rectifier's slope is not negative.
///     Activation, ChannelAffine, ChannelPool   x
///     Shuffle                                  none
///     Resample                                 for a maximum, its places
///     Peak                                     its output. Here dy is that of the global maximum.
///     Standardize                              x, and for moments of the image: those, the
///                                              `products` of dy and x, and perhaps a share
///
/// A Standardize's dy is from before its rectifier. The share is what each pixel counts for in the
/// moments.
struct Pullback {
  std::variant<Rectifier, Activation, ChannelAffine, Softmax, ChannelPool, Shuffle, Resample, Peak,
               Standardize>
      layer;
  float share = 1;  ///< Of every pixel, where no input gives it.
};

/// The gradient by a convolution's weights, summed over all boxes and samples, in ONNX's layout.
/// The first input has a pixel for each position of the window, and the second is the one that the
/// window slides over. Those are dy and x, or for a transposed convolution x and dy.
struct FilterGradient {
  std::array<Window, 3> window;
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
struct Tally {
  /// The output begins with these. The loss is the first over the second.
  enum Total { loss_sum, loss_weight, counted, absolute_error, kTotals };
  /// Each channel's values of these follow. A prediction is the largest channel, or a positive
  /// score. The last two are for Dice, of probabilities.
  enum Count { hits, predicted, actual, overlap, mass, kCounts };

  static constexpr Index at(Count count, Index channel) {
    return kTotals + channel * kCounts + count;
  }
  static constexpr int size_for(int channels) { return static_cast<int>(at(hits, channels)); }

  Loss loss;
};

/// The gradient of a tally's `loss_sum` by the scores. Dice takes the tally as a third input.
struct LossGradient {
  Loss loss;
};

}  // namespace tilewise
