#pragma once

#include "graph/ops/channel.hpp"
#include "graph/ops/elementwise.hpp"
#include "graph/ops/layout.hpp"
#include "graph/ops/normalize.hpp"
#include "graph/ops/pool.hpp"
#include "graph/ops/resample.hpp"

namespace tilewise {

/// The vector-Jacobian product of a layer, which is the gradient of its input. With x for the
/// layer's input and y for its output, the first input is dy, and the others depend on the layer:
///
///   ReluClip, Softmax                        y. The slope of a ReluClip is not negative.
///   Activation, ChannelAffine, ChannelPool   x
///   DepthToSpace                             none
///   Resample                                 for a maximum, its indices
///   GlobalArgMax                             its output; dy is that of the global maximum
///   Normalize                                x, and for moments of the image: those, the
///                                            `sum_of_products` of dy and x, and perhaps a share
///
/// The dy of a Normalize is that of the value before its ReluClip. The share is each pixel's weight
/// in the moments.
struct Vjp {
  std::variant<ReluClip, Activation, ChannelAffine, Softmax, ChannelPool, DepthToSpace, Resample,
               GlobalArgMax, Normalize>
      layer;
  float share = 1;  ///< The share of every pixel, where no input gives it.

  static constexpr OpTraits kTraits = {"Vjp", OpKind::spatial, OpTraits::is_derived};
  std::string describe() const {
    return std::visit([](const auto& op) { return description_of(op); }, layer) + " backward";
  }
  AxisRelation relation(size_t /*input*/, int axis) const {
    AxisRelation forward =
        std::visit([&](const auto& op) { return relation_of(op, 0, axis); }, layer);
    forward.transposed = !forward.transposed;
    return forward;
  }
};

}  // namespace tilewise
