#pragma once

#include "array/validity.hpp"
#include "array/view.hpp"
#include "image_ops/warp.hpp"

// Kernels that code outside backend/ calls directly, on host memory and on the calling thread.

namespace tilewise::cpu {

/// As `copy_pixels`, but fast where one view is a plane and the other is one channel of several.
/// The other channels of `to` are rewritten as they are, so no other thread may be writing them.
void strided_copy(const View& from, const View& to);

/// Makes each pixel of `to` the rounded mean of 2 x 2 pixels of `from`, or for labels the first of
/// them. Both have dense rows, and `from` is twice as wide and as high. Coordinates are ignored.
void downsample2x(const View& from, const View& to, bool labels);

// Host kernels for pixels that may be invalid. Views have dense rows. Each runs on the calling
// thread.

/// False only if all values are valid. It runs at the speed of the cache.
bool may_hold_invalid(const Validity& validity, const View& pixels);

/// `Device::warp` for any type, in float64, as a weighted mean of the valid values alone. A value
/// is invalid where those have under half of the weight. With `only_changes`, `out` must hold the
/// plain warp, and a value that no invalid one touches keeps its bits.
void warp_valid(const Warp& warp, const Validity& validity, const View& source, const View& out,
                bool only_changes);

/// Makes each invalid value 0, and with `weights`, each valid one 1. The type must satisfy
/// `is_kernel_type`.
void split_valid(const Validity& validity, const View& pixels, bool weights);

/// Takes a filter's float32 results for the values and the weights of `split_valid`. Sets each
/// valid value of `pixels`, which hold the filter's input, to the weighted mean of the valid ones.
void divide_valid(const Validity& validity, const View& sums, const View& weights,
                  const View& pixels);

/// As `downsample2x`, over the valid values alone. A value is invalid where all four are.
void downsample2x_valid(const Validity& validity, const View& from, const View& to);

}  // namespace tilewise::cpu
