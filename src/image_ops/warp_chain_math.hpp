#pragma once

#include "base/dtype.hpp"
#include "base/random.hpp"
#include "image_ops/elastic.hpp"

// The per-position arithmetic of a BorderClamp and an elastic field, shared by CPU and GPU.

namespace tilewise {

/// Rounding must not decide on which side of a border a position lies.
inline constexpr double kBorderClampTolerance = 0x1p-24;

/// Pixels reach from half a pixel before their centre to just short of half a pixel after it.
constexpr bool is_inside(double position, double size) {
  return position >= -0.5 - kBorderClampTolerance && position < size - 0.5 - kBorderClampTolerance;
}

TILEWISE_HOST_DEVICE inline double apply_border(double position, double size, Border border) {
  if (border == Border::edge) return std::clamp(position, 0.0, size - 1);
  if (is_inside(position, size)) return position;
  if (border == Border::constant) return std::clamp(position, -0.5, size - 0.5);
  const double period = std::floor((position + 0.5 + kBorderClampTolerance) / size);
  const double rest = position - period * size;
  return border == Border::reflect && std::fmod(period, 2.0) != 0 ? size - 1 - rest : rest;
}

/// Applies the border rule (padding mode) to a position. Returns true if its pixel gets the fill.
TILEWISE_HOST_DEVICE inline bool clamp_position(Triple& position, const Triple& sizes,
                                                Border border) {
  bool is_filled = false;
  for (int a = kZ; a <= kX; ++a) {
    is_filled = is_filled || (border == Border::constant && !is_inside(position[a], sizes[a]));
    position[a] = apply_border(position[a], sizes[a], border);
  }
  return is_filled;
}

constexpr void add_weighted(Triple& sum, double weight, const Triple& value) {
  for (int a = kZ; a <= kX; ++a) sum[a] += weight * value[a];
}

constexpr std::array<double, Elastic::kSupport> spline_weights(double t) {
  constexpr double kSixth = 1.0 / 6;
  const double u = 1 - t;
  return {u * u * u * kSixth, ((3 * t - 6) * t * t + 4) * kSixth,
          ((3 * u - 6) * u * u + 4) * kSixth, t * t * t * kSixth};
}

/// A position among an Elastic's control points: its cell, and how far across that cell it lies.
struct GridPosition {
  Point cell{};
  Triple fraction{};
};

constexpr GridPosition grid_position(const Elastic& elastic, const Triple& position) {
  GridPosition place;
  for (int a = elastic.first_axis; a <= kX; ++a) {
    const double along = position[a] / elastic.grid;
    place.cell[a] = static_cast<Index>(along);
    place.cell[a] -= along < static_cast<double>(place.cell[a]) ? 1 : 0;
    place.fraction[a] = along - static_cast<double>(place.cell[a]);
  }
  return place;
}

/// Returns one of the control points whose support covers a cell.
constexpr Triple control_point(const Elastic& elastic, const Point& cell, int k, int j, int i) {
  const RandomKey key = RandomKey(
      elastic.seed)[elastic.depth() > 1 ? cell[kZ] + k - 1 : 0][cell[kY] + j - 1][cell[kX] + i - 1];
  Triple control{};
  for (int a = elastic.first_axis; a <= kX; ++a)
    control[a] = (2 * key[a].uniform() - 1) * elastic.strength;
  return control;
}

/// Blends one column of control points, `control(k, j)`, along z and y.
template <class Control>
TILEWISE_HOST_DEVICE Triple spline_across(const Elastic& elastic, const Triple& fraction,
                                          Control control) {
  const auto along_z = spline_weights(fraction[kZ]);
  const auto along_y = spline_weights(fraction[kY]);
  Triple sum{};
  for (int k = 0; k < elastic.depth(); ++k) {
    for (int j = 0; j < Elastic::kSupport; ++j)
      add_weighted(sum, (elastic.depth() > 1 ? along_z[k] : 1) * along_y[j], control(k, j));
  }
  return sum;
}

/// Blends those columns, `column(i)`, along x.
template <class Column>
TILEWISE_HOST_DEVICE Triple spline_along(const Triple& fraction, Column column) {
  const auto weights = spline_weights(fraction[kX]);
  Triple sum{};
  for (int i = 0; i < Elastic::kSupport; ++i) add_weighted(sum, weights[i], column(i));
  return sum;
}

template <class Displacement>
TILEWISE_HOST_DEVICE Triple deform(const Elastic& elastic, const Triple& position,
                                   Displacement displacement) {
  constexpr double kSolvedWithin = 1e-7;
  constexpr int kMaxIterations = 1000;
  // Fixed-point iteration can oscillate where the field stretches most. Damped by a half, it does
  // not.
  constexpr int kUndampedIterations = 12;
  Triple moved = position;
  if (!elastic.inverted) {
    add_weighted(moved, 1, displacement(position));
    return moved;
  }
  for (int i = 0; i < kMaxIterations; ++i) {
    Triple residual = displacement(moved);
    for (int a = kZ; a <= kX; ++a) residual[a] += moved[a] - position[a];
    add_weighted(moved, i < kUndampedIterations ? -1 : -0.5, residual);
    if (dot(residual, residual) < kSolvedWithin * kSolvedWithin) break;
  }
  return moved;
}

}  // namespace tilewise
