#include "image_ops/elastic.hpp"

#include "image_ops/warp_chain_math.hpp"

namespace tilewise {
namespace {

// The steepest slope of a cubic B-spline whose controls are within 1 of 0, and 1 apart.
constexpr double kSteepest = 1.5;
constexpr int kRoundsOfTightening = 6;

// Returns bounds on the displacements of all positions within these bounds.
Bounds displacements(const Elastic& elastic, const Bounds& within) {
  Triple centre{};
  double distance = 0;
  for (int a = elastic.first_axis; a <= kX; ++a) {
    centre[a] = (within.low[a] + within.high[a]) / 2;
    distance += within.high[a] - centre[a];
  }
  const double change = kSteepest * elastic.strength / elastic.grid * distance;
  const Triple middle = ElasticField(elastic).displacement(centre);
  Bounds bounds{};
  for (int a = elastic.first_axis; a <= kX; ++a) {
    bounds.low[a] = std::max(middle[a] - change, -elastic.strength);
    bounds.high[a] = std::min(middle[a] + change, elastic.strength);
  }
  return bounds;
}

}  // namespace

Bounds Elastic::bounds(const Bounds& from) const {
  Bounds result = from;
  if (!inverted) {
    const Bounds moves = displacements(*this, from);
    add_weighted(result.low, 1, moves.low);
    add_weighted(result.high, 1, moves.high);
    return result;
  }
  // The solutions of p = from - displacement(p) lie within `strength` of `from`. Each iteration
  // bounds their displacements from the bounds so far, and so tightens those.
  for (int a = first_axis; a <= kX; ++a) {
    result.low[a] -= strength;
    result.high[a] += strength;
  }
  for (int round = 0; round < kRoundsOfTightening; ++round) {
    const Bounds moves = displacements(*this, result);
    result = from;
    add_weighted(result.low, -1, moves.high);
    add_weighted(result.high, -1, moves.low);
  }
  return result;
}

void ElasticField::move(std::span<Triple> positions) {
  for (auto next = positions.begin(); next != positions.end();) {
    const Triple first = *next;
    *next++ = deform(elastic_, first, [this](const Triple& at) { return displacement(at); });
    if (elastic_.inverted) continue;
    // The following positions of the same row and cell blend the same columns.
    const auto cell = static_cast<double>((*cell_)[kX]);
    for (; next != positions.end() && (*next)[kZ] == first[kZ] && (*next)[kY] == first[kY];
         ++next) {
      const double along = (*next)[kX] / elastic_.grid;
      if (along < cell || along >= cell + 1) break;
      add_weighted(*next, 1,
                   spline_along({0, 0, along - cell}, [&](int i) { return columns_[i]; }));
    }
  }
}

Triple ElasticField::displacement(const Triple& position) {
  const auto [cell, fraction] = grid_position(elastic_, position);
  if (cell_ != cell) draw_controls(cell);
  if (line_ != std::array{fraction[kZ], fraction[kY]}) {
    for (int i = 0; i < kSupport; ++i)
      columns_[i] =
          spline_across(elastic_, fraction, [&](int k, int j) { return controls_[k][j][i]; });
    line_ = {fraction[kZ], fraction[kY]};
  }
  return spline_along(fraction, [&](int i) { return columns_[i]; });
}

void ElasticField::draw_controls(const Point& cell) {
  for (int k = 0; k < elastic_.depth(); ++k) {
    for (int j = 0; j < kSupport; ++j) {
      for (int i = 0; i < kSupport; ++i)
        controls_[k][j][i] = control_point(elastic_, cell, k, j, i);
    }
  }
  cell_ = cell;
  line_.reset();
}

}  // namespace tilewise
