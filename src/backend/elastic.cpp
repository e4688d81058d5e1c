#include "backend/elastic.hpp"

#include <cmath>

#include "core/dice.hpp"

namespace tilewise {
namespace {

// The steepest slope of a cubic B-spline whose controls are within 1 of 0, and 1 apart.
constexpr double kSteepest = 1.5;
constexpr double kSolvedWithin = 1e-7;
constexpr int kMostIterations = 1000;
// Plain iteration can swing to and fro where the field stretches most. Half steps do not.
constexpr int kFullSteps = 12;
constexpr int kRoundsOfTightening = 6;

std::array<double, 4> spline_weights(double t) {
  constexpr double kSixth = 1.0 / 6;
  const double u = 1 - t;
  return {u * u * u * kSixth, ((3 * t - 6) * t * t + 4) * kSixth,
          ((3 * u - 6) * u * u + 4) * kSixth, t * t * t * kSixth};
}

void add_weighted(Triple& sum, double weight, const Triple& value) {
  for (const int a : kAxes) sum[a] += weight * value[a];
}

// Holds the displacements of all these positions.
Bounds displacements(const Elastic& elastic, const Bounds& within) {
  Triple centre{};
  double distance = 0;
  for (int a = elastic.first_axis; a <= kX; ++a) {
    centre[a] = (within.low[a] + within.high[a]) / 2;
    distance += within.high[a] - centre[a];
  }
  const double change = kSteepest * elastic.strength / elastic.grid * distance;
  const Triple middle = ElasticMover(elastic).displacement(centre);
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
  if (!undone) {
    const Bounds moves = displacements(*this, from);
    add_weighted(result.low, 1, moves.low);
    add_weighted(result.high, 1, moves.high);
    return result;
  }
  // The answers p = from - displacement(p) lie within `strength` of `from`, and each round uses
  // what is known of them to bound their displacements better.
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

Triple ElasticMover::operator()(const Triple& position) {
  Triple moved = position;
  if (!elastic_.undone) {
    add_weighted(moved, 1, displacement(position));
    return moved;
  }
  for (int i = 0; i < kMostIterations; ++i) {
    Triple miss = displacement(moved);
    for (const int a : kAxes) miss[a] += moved[a] - position[a];
    add_weighted(moved, i < kFullSteps ? -1 : -0.5, miss);
    if (dot(miss, miss) < kSolvedWithin * kSolvedWithin) break;
  }
  return moved;
}

Triple ElasticMover::displacement(const Triple& position) {
  Point cell{};
  Triple fraction{};
  for (int a = elastic_.first_axis; a <= kX; ++a) {
    const double along = position[a] / elastic_.grid;
    cell[a] = static_cast<Index>(along);
    cell[a] -= along < static_cast<double>(cell[a]) ? 1 : 0;
    fraction[a] = along - static_cast<double>(cell[a]);
  }
  if (cell_ != cell) draw_controls(cell);
  if (line_ != std::array{fraction[kZ], fraction[kY]}) blend_columns(fraction);
  const auto weights = spline_weights(fraction[kX]);
  Triple sum{};
  for (int i = 0; i < kSupport; ++i) add_weighted(sum, weights[i], columns_[i]);
  return sum;
}

void ElasticMover::draw_controls(const Point& cell) {
  const Dice field(elastic_.seed);
  const bool deep = elastic_.first_axis == kZ;
  for (int k = 0; k < (deep ? kSupport : 1); ++k) {
    for (int j = 0; j < kSupport; ++j) {
      const Dice row = field[deep ? cell[kZ] + k - 1 : 0][cell[kY] + j - 1];
      for (int i = 0; i < kSupport; ++i) {
        const Dice control = row[cell[kX] + i - 1];
        for (int a = elastic_.first_axis; a <= kX; ++a)
          controls_[k][j][i][a] = (2 * control[a].uniform() - 1) * elastic_.strength;
      }
    }
  }
  cell_ = cell;
  line_.reset();
}

void ElasticMover::blend_columns(const Triple& fraction) {
  const bool deep = elastic_.first_axis == kZ;
  const auto along_z = deep ? spline_weights(fraction[kZ]) : std::array<double, 4>{1};
  const auto along_y = spline_weights(fraction[kY]);
  for (int i = 0; i < kSupport; ++i) {
    Triple sum{};
    for (int k = 0; k < (deep ? kSupport : 1); ++k) {
      for (int j = 0; j < kSupport; ++j)
        add_weighted(sum, along_z[k] * along_y[j], controls_[k][j][i]);
    }
    columns_[i] = sum;
  }
  line_ = {fraction[kZ], fraction[kY]};
}

}  // namespace tilewise
