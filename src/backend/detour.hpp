#pragma once

#include <span>
#include <variant>
#include <vector>

#include "backend/elastic.hpp"
#include "core/view.hpp"

// The part of a map from output to source that is not one affine map.

namespace tilewise {

/// The edge of an image on the way. A position beyond it is brought back by the border rule, or
/// gives its pixel the fill.
struct Fence {
  Extent extent;
  Border border = Border::constant;
  Pixel fill;

  /// Whether it leaves all these positions as they are.
  bool holds(const Bounds& bounds) const;
};

using Leg = std::variant<Affine, Elastic, Fence>;

/// Holds the images of all these positions.
Bounds bounds_after(const Leg& leg, const Bounds& from);

/// Takes positions along legs, which must outlive it.
class Tracer {
 public:
  explicit Tracer(std::span<const Leg> legs);

  /// Moves the positions. Where a fence stops one, its entry of `fills`, which must be null,
  /// becomes that fence's fill; the position goes on from the fence.
  void trace(std::span<Triple> positions, std::span<const Pixel*> fills);
  Triple trace(Triple position);

 private:
  std::span<const Leg> legs_;
  std::vector<ElasticMover> movers_;
};

}  // namespace tilewise
