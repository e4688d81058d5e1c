#pragma once

#include "inference/inference.hpp"

namespace tilewise {

/// Where the windows over an image lie, where their outputs go, and how those are weighted. As in
/// MONAI, they are evenly spaced, except that the last ends at the image's edge. Each starts on a
/// pixel of the output. In a heat map, which has one pixel for each window, the last may therefore
/// reach past the image.
class WindowGrid {
 public:
  /// `patch` is the geometry of the model's output for one window. If that is one pixel, the result
  /// has one for each window.
  WindowGrid(const Extent& image, const Extent& window, const OutputGeometry& patch,
             const InferOptions& options);

  const OutputGeometry& result() const { return result_; }
  bool is_heat_map() const { return volume(patch_) == 1; }
  const Extent& window() const { return window_; }
  const Extent& patch() const { return patch_; }

  /// The grid indices of the windows whose outputs reach into a box of the result.
  Box touching(const Box& box) const;
  /// Returns the region that the windows with these grid indices read. It reaches past an image
  /// that is smaller than a window.
  Box input_of(const Box& numbers) const;
  Point output_origin(const Point& number) const;

  /// Returns the blending weight of one pixel of a window's output. `weight` adds a lower bound.
  float curve(Index z, Index y, Index x) const {
    return weights_[kZ][z] * weights_[kY][y] * weights_[kX][x];
  }
  float weight(Index z, Index y, Index x) const {
    constexpr float kMinWeight = 1e-3F;
    return std::max(curve(z, y, x), kMinWeight);
  }

 private:
  Index input_start(int axis, Index number) const;
  Index output_start(int axis, Index number) const;

  Extent image_;
  Extent window_;
  Extent patch_;
  Triple output_stride_;
  Extent alignment_{1, 1, 1};  // Windows begin at its multiples.
  Extent window_stride_{};
  Extent counts_{};
  OutputGeometry result_;
  std::array<std::vector<float>, 3> weights_;
};

}  // namespace tilewise
