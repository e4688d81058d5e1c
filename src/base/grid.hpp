#pragma once

#include "base/box.hpp"

namespace tilewise {

/// The cells of a regular grid that a box touches.
class Grid {
 public:
  /// The grid has a corner at `anchor`.
  Grid(const Box& box, const Extent& cell, const Point& anchor = {});

  Index size() const { return cells_.volume(); }
  Extent counts() const { return cells_.extent(); }

  /// The grid position of the i-th cell, going row by row.
  Point row_major(Index i) const;
  /// The grid position of the i-th cell along a Hilbert curve, which finishes each aligned block of
  /// 2^k cells along each axis before it leaves it. Neighbours are then visited close together,
  /// which suits both a tile cache and building a pyramid.
  Point hilbert_order(Index i) const;

  /// The whole cell, which may reach past the box.
  Box cell(const Point& position) const;
  /// The part of the cell that is in the box.
  Box clipped_cell(const Point& position) const { return intersect(cell(position), box_); }
  Box operator[](Index i) const { return clipped_cell(row_major(i)); }

 private:
  Box box_;
  Extent cell_;
  Point anchor_;
  Box cells_;
};

/// Splits the box along its longest axis, at a power of two from its start.
std::array<Box, 2> halves(const Box& box);

/// Halves the largest dimension of `extent` until it holds at most `pixels` pixels, or just one.
Extent shrink_to(Extent extent, Index pixels);

}  // namespace tilewise
