#pragma once

#include "graph/ops/activation.hpp"

namespace tilewise {

/// An input with one channel, or with a stride of 0, is broadcast.
struct Binary {
  /// `where` gives the second where the first is not 0, and 0 elsewhere, even for a NaN.
  enum class Kind { add, subtract, multiply, divide, maximum, minimum, where };
  Kind kind = Kind::add;

  static constexpr OpTraits kTraits = {"Binary", OpKind::pointwise, OpTraits::broadcasts};
  static TensorShape shape(std::span<const TensorShape> inputs);
  void backward(BackwardBuilder& graph, int dy) const;
};

/// Computes relu_clip(x * scale + shift) for each channel, where x is the concatenation of the
/// inputs. Negative x takes `negative_scale`, if there is one.
struct ChannelAffine {
  std::vector<float> scale;
  std::vector<float> shift;
  std::vector<float> negative_scale;
  ReluClip relu_clip;

  static ChannelAffine times(int channels, float factor) {
    return {std::vector(channels, factor), std::vector(channels, 0.0F)};
  }

  static constexpr OpTraits kTraits = {"ChannelAffine", OpKind::pointwise, OpTraits::keeps_shape};
  void backward(BackwardBuilder& graph, int dy) const;
};

/// Zeroes a fraction of the values, and scales the others up to keep the mean. The choice depends
/// only on the sum of the seed and the sample's index, the position and the channel.
struct Dropout {
  float ratio = 0;
  std::uint64_t seed = 0;

  static constexpr OpTraits kTraits = {"Dropout", OpKind::pointwise, OpTraits::keeps_shape};
  void backward(BackwardBuilder& graph, int dy) const;
};

}  // namespace tilewise
