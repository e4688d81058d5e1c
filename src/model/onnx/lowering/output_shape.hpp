#pragma once

#include <span>

#include "base/affine.hpp"

namespace tilewise {

/// Where the values of a model's output lie on its input, as far as their shapes tell.
struct OutputShape {
  /// `shape` leaves out the batch. An output without the input's axes is one pixel, with all of its
  /// values as channels, if it is a vector or a list of tokens. Any other is refused.
  static OutputShape guess(std::span<const Index> shape, int rank, const Extent& input,
                           bool channels_last);

  Extent extent{1, 1, 1};
  Index channels = 1;
  bool channels_last = false;
  Triple stride{1, 1, 1};  ///< Input pixels for each output pixel.
  Triple offset{};         ///< The margin of the input that the output lacks at each end.
};

}  // namespace tilewise
