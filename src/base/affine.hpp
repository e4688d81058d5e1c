#pragma once

#include <array>
#include <optional>

#include "base/box.hpp"

namespace tilewise {

/// A position as z, y, x, or a colour as red, green, blue.
using Triple = std::array<double, 3>;

/// An affine map of 3-D space. Coordinate a of the result is rows[a][kZ] z + rows[a][kY] y +
/// rows[a][kX] x + rows[a][kShift].
struct Affine {
  static constexpr int kShift = 3;
  std::array<std::array<double, 4>, 3> rows = {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};

  /// Multiplies each coordinate by its factor, and then shifts it.
  static Affine scaling(const Triple& factors, const Triple& shift = {});
  static Affine shifting(const Triple& shift) { return scaling({1, 1, 1}, shift); }
  /// Maps a coarser pixel grid onto a finer one. A coarse pixel spans `factors` fine ones, and the
  /// first begins `offset` fine pixels in.
  static Affine covering(const Triple& factors, const Triple& offset = {});
  static Affine of_columns(const Triple& first, const Triple& second, const Triple& third);

  bool operator==(const Affine&) const = default;
  constexpr Triple operator()(const Triple& p) const {
    const auto dot = [&](const auto& row) {
      return row[kZ] * p[kZ] + row[kY] * p[kY] + row[kShift] + row[kX] * p[kX];
    };
    return {dot(rows[kZ]), dot(rows[kY]), dot(rows[kX])};
  }

  Triple column(int k) const { return {rows[kZ][k], rows[kY][k], rows[kX][k]}; }
  /// Returns how far the result moves when the input moves by 1 along an axis.
  double column_norm(int axis) const;

  /// The map that applies `first`, and then this one.
  Affine compose(const Affine& first) const;
  /// Returns nothing if the map is singular, or so nearly that its inverse would be noise.
  std::optional<Affine> inverse() const;

  /// Returns one coordinate of where (z, y, 0) is mapped to. Kernels add rows[axis][kX] x to it, so
  /// that a pixel's position depends on its own index alone.
  constexpr double row_start(int axis, Index z, Index y) const {
    const auto& row = rows[axis];
    return row[kZ] * static_cast<double>(z) + row[kY] * static_cast<double>(y) + row[kShift];
  }
};

constexpr Triple to_triple(const Point& point) {
  return {static_cast<double>(point[kZ]), static_cast<double>(point[kY]),
          static_cast<double>(point[kX])};
}

constexpr double dot(const Triple& a, const Triple& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

inline Triple cross(const Triple& a, const Triple& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

/// Returns the unit vector of a direction.
Triple normalized(const Triple& direction);

}  // namespace tilewise
