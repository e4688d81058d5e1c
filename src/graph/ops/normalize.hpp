#pragma once

#include "graph/ops/activation.hpp"

namespace tilewise {

/// Computes relu_clip(gain * (x - mean) / deviation + bias), for batch, instance, group and layer
/// norm. The moments are a second input, from a pool and broadcast, or else those of each pixel's
/// groups of neighbouring channels.
struct Normalize {
  int group = 1;  ///< The number of channels in each group.
  float epsilon = 0;
  std::vector<float> gain;  ///< For each channel, as is the bias.
  std::vector<float> bias;
  ReluClip relu_clip;

  static constexpr OpTraits kTraits = {"Normalization", OpKind::pointwise,
                                       OpTraits::broadcasts | OpTraits::keeps_shape};
  void backward(BackwardBuilder& graph, int dy) const;
};

}  // namespace tilewise
