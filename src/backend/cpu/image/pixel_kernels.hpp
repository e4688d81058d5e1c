#pragma once

#include <functional>

#include "image_ops/blur.hpp"
#include "image_ops/recolour.hpp"
#include "image_ops/warp.hpp"

// The CPU's image kernels. Each runs on the calling thread, under the contract that Device states,
// and gives the same bits on every instruction set.

namespace tilewise::cpu {

/// Warps any type, in 2-D or 3-D, with any filter.
void warp_any(const Warp& warp, const View& source, const View& out);

/// The source pixels that some neighbouring output pixels read, and their weights.
struct Footprints {
  /// Returns the weight of one pixel's tap along one axis.
  double weight(int axis, Index pixel, Index tap) const {
    return weights[axis][tap * stride + pixel];
  }

  Index count;
  std::byte* out;  ///< The first of the output pixels.
  /// The offset of each pixel's first tap from the source's start, in bytes.
  const std::int32_t* offsets;
  Extent taps;
  std::array<const double*, 3> weights;
  Index stride;
};

/// Finds a warp's taps and weights, and lets `visit` compute the weighted sums. Pixels outside a
/// BorderClamp get their fill afterwards.
void for_each_footprint(const Warp& warp, const View& source, const View& out,
                        const std::function<void(const Footprints&)>& visit);

/// The fast path for the warps that `fixed_point::supports`.
void warp_bilinear_u8(const Warp& warp, const View& source, const View& out);

void recolour(std::span<const Recolour> operations, const View& source, const View& out);
void blur(const Blur& filter, const View& source, const View& out, std::byte* workspace);

}  // namespace tilewise::cpu
