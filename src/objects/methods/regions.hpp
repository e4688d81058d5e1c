#pragma once

#include "objects/methods/blocks.hpp"

namespace tilewise::objects {

/// The width of the widest object that a method is sure to decode whole.
struct Reach {
  /// Reads the argument `reach`.
  explicit Reach(const MethodArguments& given);

  /// Returns the halo that holds any such object, and this many pixels round it.
  Extent halo(Index margin) const {
    return {sides[kZ] + margin, sides[kY] + margin, sides[kX] + margin};
  }

  Index pixels;  ///< Along the axis with the finest spacing.
  Extent sides;
};

/// The labelled regions of a window that have pixels in its core. A label is the index of the
/// region's seed in the array of labels.
class Regions {
 public:
  struct Region {
    Box box(const Point& origin) const;

    std::int32_t seed;
    std::int32_t pixels = 0;
    std::array<std::int16_t, 3> low{INT16_MAX, INT16_MAX, INT16_MAX};
    std::array<std::int16_t, 3> high{};
    double scores = 0;  ///< Their sum.
  };

  /// Returns the bytes that it takes from an arena.
  static Index bytes_for(const Box& window);

  /// `scores` covers the same box as `labels`, or has no data. `slots` is an array of that box too,
  /// whose content is no longer needed.
  Regions(const Block& block, const Dense<std::int32_t>& labels, const Dense<float>& scores,
          const Dense<std::int32_t>& slots, Arena& arena);

  std::span<const Region> all() const { return regions_; }
  Box box_of(const Region& region) const { return region.box(labels_.box.origin()); }
  void erase(const Region& region) const;

  /// Returns whether each region, and `margin_of` it, lies in the window. A region past the reach
  /// is erased if it is too large for the map anyway, and else is an error.
  bool fit(const ObjectMap& map, const Reach& reach,
           const std::function<Extent(const Region&)>& margin_of) const;

  /// `class_of` is given a region's seed.
  BlockObjects objects(const Box& image, std::function<std::int32_t(Index seed)> class_of) const;

 private:
  Block block_;
  Dense<std::int32_t> labels_;
  Dense<std::int32_t> slots_;  // By seed: the index of its region, or -1.
  std::span<Region> regions_;
};

}  // namespace tilewise::objects
