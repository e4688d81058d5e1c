#pragma once

#include <span>

#include "base/affine.hpp"

namespace tilewise {

/// The positions from `low` to `high`, both included.
struct Bounds {
  Triple low;
  Triple high;
};

/// An elastic deformation. It moves each position by a smooth, unbounded random field: a cubic
/// B-spline, whose control points lie on the multiples of `grid` and are drawn uniformly from
/// -`strength` to `strength`.
struct Elastic {
  /// With `strength` at most this fraction of `grid`, the field cannot fold (Choi and Lee, 2000).
  static constexpr double kMaxStrength = 0.4;
  /// The control points that affect a position, along one axis.
  static constexpr int kSupport = 4;

  std::uint64_t seed = 0;
  int first_axis = kY;  ///< The first axis that is deformed: kY in 2-D, and kZ in 3-D.
  double strength = 0;
  double grid = 1;
  bool inverted = false;  ///< Whether the inverse deformation is applied.

  /// Returns the number of planes of control points that affect a position.
  constexpr int depth() const { return first_axis == kZ ? kSupport : 1; }
  Elastic inverse() const { return {seed, first_axis, strength, grid, !inverted}; }
  /// Returns bounds on what these positions are mapped to.
  Bounds bounds(const Bounds& from) const;
};

/// Applies an Elastic. It is quickest for consecutive positions along x.
class ElasticField {
 public:
  explicit ElasticField(const Elastic& elastic) : elastic_(elastic) {}

  void move(std::span<Triple> positions);
  /// Returns the forward displacement, even if the deformation is inverted.
  Triple displacement(const Triple& position);

 private:
  static constexpr int kSupport = Elastic::kSupport;

  void draw_controls(const Point& cell);

  Elastic elastic_;
  std::optional<Point> cell_;
  Triple controls_[kSupport][kSupport][kSupport]{};
  std::optional<std::array<double, 2>> line_;  // The z and y that `columns_` are blended for.
  Triple columns_[kSupport]{};
};

}  // namespace tilewise
