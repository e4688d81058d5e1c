#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "base/affine.hpp"

namespace tilewise::objects {

/// One channel's valid values in a set of pixels.
struct Intensity {
  void add(double value) { merge({value, value, value, 1}); }
  void merge(const Intensity& other) {
    sum += other.sum;
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    count += other.count;
  }

  double sum = 0;
  double min = HUGE_VAL;
  double max = -HUGE_VAL;
  Index count = 0;
};

/// All that the table needs of some of an object's pixels. The summaries of disjoint sets of pixels
/// merge, so an object of any size is measured tile by tile.
struct Summary {
  struct Shape {
    Index pixels = 0;
    Index ring_pixels = 0;
    Box box;
    Triple mean{};
    /// The sums of the products of the coordinates' differences from the mean.
    std::array<Triple, 3> scatter{};
    // The range of the pixels' centres in the world.
    Triple low{HUGE_VAL, HUGE_VAL, HUGE_VAL};
    Triple high{-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};
    /// The perimeter, as a number of diagonal steps, and of steps along y and along x.
    Triple steps{};
    std::int32_t label = 0;
    float score = 0;
  };

  void clear(size_t channels);
  void merge(const Summary& other);

  /// Appends it to `bytes`. Its hull must lie in the tile that begins at `origin`.
  void write(const Point& origin, std::vector<std::byte>& bytes) const;
  /// `intensities` must have its size already.
  void read(const Point& origin, std::span<const std::byte> bytes);

  Shape shape;
  /// One for each channel, and then the same for the ring, if that is measured.
  std::vector<Intensity> intensities;
  std::vector<Point> hull;  ///< At least the vertices of each plane's convex hull.
};

}  // namespace tilewise::objects
