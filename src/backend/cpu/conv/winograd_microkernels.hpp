#pragma once

#include <span>

#include "array/view.hpp"
#include "backend/common/fast_conv.hpp"
#include "backend/cpu/gemm/matrix.hpp"
#include "graph/ops/ops.hpp"

// The transforms of Winograd and FFT convolution, on a block of tiles. At each point of the
// transform domain the convolution is one GEMM, with a packed row for each tile. In a volume, the
// planes under the kernel count as further input channels.

namespace tilewise::cpu::winograd {

using namespace fast_conv;

/// One matrix for each point of the transform domain.
struct Points {
  float* first = nullptr;
  Index stride = 0;

  float* operator[](Index point) const { return first + point * stride; }
};

struct Block {
  const Tiling& tiling;
  Points transformed;
  Points products;
  Index in_vectors = 0;  ///< Each concatenated input is padded to whole vectors.
  Index out_vectors = 0;
};

/// One sample of a `KernelCall`, and one group of its channels.
struct Operands {
  const Convolution& op;
  std::span<const View> inputs;
  const View* residual;
  const View& output;
  Interval outs;        ///< The output channels to compute. They begin at a whole panel.
  Index first_out = 0;  ///< The first output channel of the group.
  int sample = 0;
};

/// One tile of a block, and its first output pixel.
struct Tile {
  Index slot = 0;  ///< Its row in each point's matrix.
  int sample = 0;
  Point origin{};
};

void transform_inputs(const Convolution& op, std::span<const View> inputs,
                      std::span<const Tile> tiles, const Block& block);

/// Computes some panels of each point's products. The other points' matrices follow `first`.
void multiply(const Block& block, Index tiles, const gemm::Matrix& first, Interval panels);

/// Writes the finished pixels of a tile. Returns the largest magnitude among its products, or an
/// infinity if some sum was not finite.
float transform_output(const Operands& call, const Block& block, const Tile& tile);

}  // namespace tilewise::cpu::winograd
