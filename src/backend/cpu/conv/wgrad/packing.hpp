#pragma once

#include "backend/cpu/conv/wgrad/microkernels.hpp"

namespace tilewise::cpu::filters {

/// Packs the inputs into one algorithm's GEMM operands, and unpacks its sums into the weight
/// gradient.
class Packing {
 public:
  virtual ~Packing() = default;

  /// Packs a range of the tiles of one `KernelCall`.
  virtual void pack(std::span<const View> inputs, Interval tiles, const Product& block) const = 0;
  /// Adds the sums of one of `parts` to the weights' gradient. Parts share no weight.
  virtual void add_to(const float* sums, Index part, float* gradient) const = 0;

  Extent tile{1, 1, 1};
  Index points = 1;
  Index first_vectors = 0;
  std::vector<Index> used_lanes;  ///< The lanes in use in each vector of the second operand.
  Index parts = 1;
};

/// Copies each pixel's window (im2col).
std::unique_ptr<Packing> im2col_packing(const ConvBackwardWeights& op);
/// Returns null unless the kernel's planes are 3 x 3, with no stride, dilation or groups.
std::unique_ptr<Packing> winograd_packing(const ConvBackwardWeights& op,
                                          fast_conv::Transform transform);

}  // namespace tilewise::cpu::filters
