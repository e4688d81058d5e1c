#include "base/grid.hpp"

#include <bit>

namespace tilewise {
namespace {

Index enclosing_power_of_two(const Extent& counts) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(std::ranges::max(counts))));
}

// A Hilbert curve through one plane, less the cells outside `counts`. Each turn of the loop
// descends into the quadrant that holds the i-th cell.
Point along_hilbert_curve(const Extent& counts, Index i) {
  // For each of the curve's four orientations: its quadrants as 2 y + x, and their orientations.
  constexpr int kQuadrant[4][4] = {{0, 2, 3, 1}, {0, 1, 3, 2}, {3, 1, 0, 2}, {3, 2, 0, 1}};
  constexpr int kOrientation[4][4] = {{1, 0, 0, 3}, {0, 1, 1, 2}, {3, 2, 2, 1}, {2, 3, 3, 0}};
  Point corner{};
  int orientation = 0;
  for (Index side = enclosing_power_of_two(counts) / 2; side > 0; side /= 2) {
    for (int turn = 0; turn < 4; ++turn) {
      const int quadrant = kQuadrant[orientation][turn];
      const Point at = {0, corner[kY] + quadrant / 2 * side, corner[kX] + quadrant % 2 * side};
      const Index cells = intersect(Box::at(at, {1, side, side}), Box::of(counts)).volume();
      if (i < cells) {
        corner = at;
        orientation = kOrientation[orientation][turn];
        break;
      }
      i -= cells;
    }
  }
  return corner;
}

Point along_z_curve(const Extent& counts, Index i) {
  Box block = Box::of(counts);
  for (Index side = enclosing_power_of_two(counts) / 2; side > 0; side /= 2) {
    for (const int a : kAxes) {
      const Index middle = std::min(block[a].begin + side, block[a].end);
      const Box first = block.with(a, {block[a].begin, middle});
      if (i < first.volume()) {
        block = first;
      } else {
        i -= first.volume();
        block[a].begin = middle;
      }
    }
  }
  return block.origin();
}

}  // namespace

Grid::Grid(const Box& box, const Extent& cell, const Point& anchor)
    : box_(box), cell_(cell), anchor_(anchor) {
  if (box.empty()) return;
  for (const int a : kAxes) {
    cells_[a] = {floor_div(box[a].begin - anchor[a], cell[a]),
                 ceil_div(box[a].end - anchor[a], cell[a])};
  }
}

Point Grid::row_major(Index i) const {
  const Extent n = counts();
  return {cells_[kZ].begin + i / (n[kY] * n[kX]), cells_[kY].begin + i / n[kX] % n[kY],
          cells_[kX].begin + i % n[kX]};
}

Point Grid::hilbert_order(Index i) const {
  const Extent n = counts();
  Point position = n[kZ] == 1 ? along_hilbert_curve(n, i) : along_z_curve(n, i);
  for (const int a : kAxes) position[a] += cells_[a].begin;
  return position;
}

Box Grid::cell(const Point& position) const {
  Point origin{};
  for (const int a : kAxes) origin[a] = anchor_[a] + position[a] * cell_[a];
  return Box::at(origin, cell_);
}

std::array<Box, 2> halves(const Box& box) {
  const Extent extent = box.extent();
  const auto axis = static_cast<int>(std::ranges::max_element(extent) - extent.begin());
  const Index cut = box[axis].begin + enclosing_power_of_two(extent) / 2;
  return {box.with(axis, {box[axis].begin, cut}), box.with(axis, {cut, box[axis].end})};
}

Extent shrink_to(Extent extent, Index pixels) {
  while (volume(extent) > std::max<Index>(pixels, 1)) {
    Index& longest = *std::ranges::max_element(extent);
    longest = ceil_div(longest, 2);
  }
  return extent;
}

}  // namespace tilewise
