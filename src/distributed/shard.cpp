#include "distributed/shard.hpp"

#include "base/grid.hpp"

namespace tilewise {
namespace {

Point position_in(const Extent& grid, int rank) {
  return Grid(Box::of(grid), {1, 1, 1}).row_major(rank);
}

// Bounds inference looks at one axis at a time, so an empty box must be empty along all.
template <class Cut>
Box between_cuts(const Point& position, Cut cut) {
  Box box;
  for (const int a : kAxes) box[a] = {cut(a, position[a]), cut(a, position[a] + 1)};
  return box.empty() ? Box{} : box;
}

}  // namespace

std::vector<Extent> grids_over(const Extent& extent, int ranks) {
  std::vector<Extent> grids;
  for (Index depth = ranks; depth > 0; --depth) {
    for (Index height = ranks / depth; height > 0 && ranks % depth == 0; --height) {
      if (ranks / depth % height == 0) grids.push_back({depth, height, ranks / depth / height});
    }
  }
  const auto border = [&](const Extent& grid) {
    double share = 0;
    for (const int a : kAxes)
      share += static_cast<double>(grid[a] - 1) / static_cast<double>(extent[a]);
    return share;
  };
  std::ranges::stable_sort(grids, {}, border);
  return grids;
}

Shard Shard::for_rank(const ProcessGroup& group, const Extent& extent) {
  return {grids_over(extent, group.size()).front(), group.rank()};
}

Box Shard::part_of(const Extent& extent, const Extent& alignment) const {
  return between_cuts(position_in(grid, rank), [&](int a, Index i) {
    return std::min(ceil_div(ceil_div(extent[a], alignment[a]) * i, grid[a]) * alignment[a],
                    extent[a]);
  });
}

Box Shard::block_of(const Extent& extent) const {
  return between_cuts(position_in(grid, rank), [&](int a, Index i) {
    const Index blocks = std::clamp<Index>(extent[a] / kMinThickness, 1, grid[a]);
    return ceil_div(extent[a] * ceil_div(i * blocks, grid[a]), blocks);
  });
}

int Shard::rank_at(const Point& pixel, const Extent& extent) const {
  Index number = 0;
  for (const int a : kAxes) number = number * grid[a] + pixel[a] * grid[a] / extent[a];
  return static_cast<int>(number);
}

Shard Shard::interior_shard() const {
  return {grid, rank_at({(grid[kZ] - 1) / 2, (grid[kY] - 1) / 2, (grid[kX] - 1) / 2}, grid)};
}

}  // namespace tilewise
