#include "base/affine.hpp"

#include <cmath>

namespace tilewise {

Affine Affine::scaling(const Triple& factors, const Triple& shift) {
  Affine map;
  for (const int a : kAxes) {
    map.rows[a][a] = factors[a];
    map.rows[a][kShift] = shift[a];
  }
  return map;
}

Affine Affine::covering(const Triple& factors, const Triple& offset) {
  Triple shift{};
  for (const int a : kAxes) shift[a] = offset[a] + (factors[a] - 1) / 2;
  return scaling(factors, shift);
}

double Affine::column_norm(int axis) const {
  return std::hypot(rows[kZ][axis], rows[kY][axis], rows[kX][axis]);
}

Affine Affine::of_columns(const Triple& first, const Triple& second, const Triple& third) {
  Affine map;
  for (const int a : kAxes) map.rows[a] = {first[a], second[a], third[a], 0};
  return map;
}

Affine Affine::compose(const Affine& first) const {
  Affine both;
  for (const int a : kAxes) {
    for (int column = 0; column <= kShift; ++column) {
      double sum = column == kShift ? rows[a][kShift] : 0;
      for (const int k : kAxes) sum += rows[a][k] * first.rows[k][column];
      both.rows[a][column] = sum;
    }
  }
  return both;
}

std::optional<Affine> Affine::inverse() const {
  constexpr double kFlattest = 1e-9;  // The least determinant, relative to the rows' lengths.
  const auto row = [&](int a) { return Triple{rows[a][0], rows[a][1], rows[a][2]}; };
  const double determinant = dot(row(0), cross(row(1), row(2)));
  double cuboid = 1;
  for (const int a : kAxes) cuboid *= std::sqrt(dot(row(a), row(a)));
  if (!std::isnormal(determinant) || std::abs(determinant) < kFlattest * cuboid)
    return std::nullopt;

  Affine undo = of_columns(cross(row(1), row(2)), cross(row(2), row(0)), cross(row(0), row(1)));
  for (auto& each : undo.rows) {
    for (const int k : kAxes) each[k] /= determinant;
  }
  return undo.compose(shifting({-rows[kZ][kShift], -rows[kY][kShift], -rows[kX][kShift]}));
}

Triple normalized(const Triple& direction) {
  const double length = std::hypot(direction[0], direction[1], direction[2]);
  return {direction[0] / length, direction[1] / length, direction[2] / length};
}

}  // namespace tilewise
