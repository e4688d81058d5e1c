#pragma once

#include <vector>

#include "base/box.hpp"

namespace tilewise {

/// A separable filter within a plane. Each axis has an odd number of weights.
struct Blur {
  std::vector<float> y_weights;
  std::vector<float> x_weights;

  /// Returns the input pixels that `out` needs, along an axis with these weights.
  static Interval required_input(Interval out, const std::vector<float>& weights) {
    return {out.begin - std::ssize(weights) / 2, out.end + std::ssize(weights) / 2};
  }
  Box source_box(const Box& out) const {
    return {{out[kZ], required_input(out[kY], y_weights), required_input(out[kX], x_weights)}};
  }

  /// The workspace holds a row of the source, and all its rows once they are blurred along x.
  Index workspace_bytes(const Extent& out, int channels) const {
    const Extent source = source_box(Box::of(out)).extent();
    return (source[kX] + source[kY] * out[kX]) * channels * Index{sizeof(float)};
  }
};

}  // namespace tilewise
