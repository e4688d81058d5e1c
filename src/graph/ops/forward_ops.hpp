#pragma once

#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "graph/ops/axis_map.hpp"
#include "graph/ops/weights.hpp"

// The operators of a network's layers.

namespace tilewise {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// ReLU, leaky ReLU and clipping in one: negative values are scaled, then all are clamped.
struct ReluClip {
  float slope = 1;
  float low = -kInfinity;
  float high = kInfinity;

  bool operator==(const ReluClip&) const = default;
  float operator()(float x) const { return std::clamp(x < 0 ? x * slope : x, low, high); }
};

struct Activation {
  enum class Kind {
    elu,           ///< beta * (x, or alpha * (exp(x) - 1) below 0)
    hard_sigmoid,  ///< alpha * x + beta, clamped to 0..1
    hard_swish,
    sigmoid,
    tanh,
    softplus,
    softsign,
    swish,  ///< x * sigmoid(alpha * x)
    mish,
    gelu,
    gelu_tanh,
    erf,
    exp,
    log,
    power,  ///< x to the alpha
    sqrt,
    abs,
    step,  ///< 1 above alpha, else 0
  };
  Kind kind = Kind::sigmoid;
  float alpha = 1;
  float beta = 1;
};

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

  int in_channels() const { return std::reduce(input_channels.begin(), input_channels.end()); }
  Extent kernel() const { return {window[kZ].kernel, window[kY].kernel, window[kX].kernel}; }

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
};

/// Pooling, resizing and padding.
struct Resample {
  std::array<AxisMap, 3> axes;
  bool maximum = false;  ///< The largest tap, instead of the weighted sum.
  float fill = 0;        ///< Where there are no taps.
  /// With `maximum`: the output is the index of the first largest tap, not its value.
  bool indices = false;

  /// Returns one axis's term of a tap's index. The taps of any one window have different indices.
  Index index_term(int axis, Index position) const {
    const auto span = [&](int a) -> Index {
      if (const auto* pool = std::get_if<PoolMap>(&axes[a].rule)) return pool->window.span();
      const auto* adaptive = std::get_if<ResizeMap>(&axes[a].rule);
      return adaptive != nullptr ? ceil_div(adaptive->slope, adaptive->divisor) + 1 : 1;
    };
    Index number = position % span(axis);
    for (int a = axis + 1; a <= kX; ++a) number *= span(a);
    return number;
  }
};

/// A statistic of each channel over all of the boxes that it is given.
struct GlobalPool {
  enum class Kind {
    mean,
    sum,
    maximum,
    /// Twice the channels: the mean of each one's group, then 1 / sqrt(its variance + epsilon).
    moments,
    /// Twice the channels: the sums of the first input, then those of its products with the second.
    /// An optional third input holds moments, which normalise the second.
    products,
  };
  Kind kind = Kind::mean;
  int group = 1;  ///< The neighbouring channels that share their moments.
  double epsilon = 0;
  bool across_batch = false;  ///< All samples enter one statistic, and each gets a copy.
};

/// The statistic of a GlobalPool, for each plane separately. A call has whole planes.
struct PlanePool {
  GlobalPool statistic;
};

/// The mean or the largest of each group of neighbouring channels.
struct ChannelPool {
  bool maximum = false;
};

/// Computes relu_clip(gain * (x - mean) / deviation + bias), for batch, instance, group and layer
/// norm. The moments are a second input, from a pool and broadcast, or else those of each pixel's
/// groups of neighbouring channels.
struct Normalize {
  int group = 1;
  float epsilon = 0;
  std::vector<float> gain;  ///< For each channel, as is the bias.
  std::vector<float> bias;
  ReluClip relu_clip;
};

/// Turns each pixel into a block of pixels, as a pixel shuffle does. With a block of one, it
/// gathers channels.
struct DepthToSpace {
  Extent block{1, 1, 1};
  /// The input channel of each output channel, for each pixel of a block in turn.
  std::vector<int> channels;
};

struct Concat {};

/// An input with one channel, or with a stride of 0, is broadcast.
struct Binary {
  /// `where` gives the second where the first is not 0, and 0 elsewhere, even for a NaN.
  enum class Kind { add, subtract, multiply, divide, maximum, minimum, where };
  Kind kind = Kind::add;
};

/// x * scale + shift, for each channel. Negative x takes `negative_scale`, if there is one.
struct ChannelAffine {
  std::vector<float> scale;
  std::vector<float> shift;
  std::vector<float> negative_scale;
};

/// The softmax is taken across the channels.
struct Softmax {
  bool logarithm = false;
};

/// The index of the largest channel. Of equal values, the first wins.
struct ArgMax {};

/// Zeroes a fraction of the values, and scales the others up to keep the mean. The choice depends
/// only on the sum of the seed and the sample's index, the position and the channel.
struct Dropout {
  float ratio = 0;
  std::uint64_t seed = 0;
};

}  // namespace tilewise
