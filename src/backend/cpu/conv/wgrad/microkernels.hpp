#pragma once

#include "array/view.hpp"
#include "backend/common/fast_conv.hpp"
#include "graph/ops/ops.hpp"

// The microkernels of `ConvBackwardWeights`. A block of pixels or tiles, which are its slots, is
// packed into two operands, laid out [point][vector][slot][lane]. At each point, their outer
// products are added to sums, laid out [point][vector of the first][vector of the second][its
// lane][lane]. The points are those of Winograd's transform, or else the groups of channels.

namespace tilewise::cpu::filters {

Index lanes();

struct Operand {
  float* data = nullptr;
  Index vectors = 0;
  Index vector_stride = 0;  ///< In floats, as are all strides here.
  Index point_stride = 0;

  float* at(Index point, Index vector) const {
    return data + point * point_stride + vector * vector_stride;
  }
};

/// Copies `values` floats of each of `count` pixels, `stride` apart, to whole vectors in
/// consecutive slots. The rest of the last vector is 0.
void pack(const float* from, Index stride, Index count, Index values, float* to,
          Index vector_stride);

/// Takes a tile of the first input, or a patch of the second, to the points of one slot. What lies
/// outside the view is 0.
void tile_to_points(fast_conv::Transform conv_transform, const View& view, const Point& corner,
                    float* to, const Operand& operand);
void patch_to_points(fast_conv::Transform conv_transform, const View& view, const Point& corner,
                     float* to, const Operand& operand);

struct Product {
  Operand first;
  Operand second;
  /// The lanes in use in each vector of `second`. The others are 0.
  std::span<const Index> used_lanes;
  Index slots = 0;
  float* sums = nullptr;
};
/// The most vectors of the first operand that are multiplied at once.
inline constexpr Index kPanelVectors = 3;
/// Adds the products of some vectors of the first operand, at one point.
void add_products(const Product& product, Index point, Interval vectors);

/// sums[c] += first[c] * second[c], over `count` pixels.
void add_depthwise(const float* first, Index first_stride, const float* second, Index second_stride,
                   Index count, Index channels, float* sums);

}  // namespace tilewise::cpu::filters
