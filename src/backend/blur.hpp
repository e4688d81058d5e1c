#pragma once

#include <array>
#include <vector>

#include "core/box.hpp"

namespace tilewise {

/// A separable filter with an odd number of weights along each axis.
struct Blur {
  std::array<std::vector<float>, 3> weights;

  Box source_box(Box out) const {
    for (const int a : kAxes) {
      const Index reach = std::ssize(weights[a]) / 2;
      out[a] = {out[a].begin - reach, out[a].end + reach};
    }
    return out;
  }

  /// Floats for a row of the source, a plane blurred along x, and planes blurred along y too.
  struct Workspace {
    Index row;
    Index plane;
    Index planes;

    Index bytes() const { return (row + plane + planes) * Index{sizeof(float)}; }
  };
  Workspace workspace(const Extent& out, int channels) const {
    const Extent source = source_box(Box::of(out)).extent();
    const Index row = out[kX] * channels;
    return {source[kX] * channels, source[kY] * row, source[kZ] * out[kY] * row};
  }
};

}  // namespace tilewise
