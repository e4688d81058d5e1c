#include "backend/common/fast_conv.hpp"

#include <algorithm>
#include <cmath>

namespace tilewise::fast_conv {
namespace {

constexpr Index kPatches[] = {4, 6, 8, 8, kFourierPatch};  // By variant.

// Each variant's `RangeLimit::share`. The error then stays under about 2e-5 of ordinary outputs,
// and ordinary pixels are seldom recomputed. Each sum of F(2, 3) uses only its own receptive field.
constexpr float kLeastShares[] = {0, 1.0F / 64, 1.0F / 128, 1.0F / 64, 1.0F / 32};

// The filter as a polynomial at each point, over that point's Lagrange denominator.
std::vector<double> column_at_roots(std::span<const double> roots, Index tap, bool is_last) {
  const auto product_at = [&](double p) {
    double product = 1;
    for (const double other : roots) product *= other == p ? 2 * p * p : p * p - other * other;
    return product;
  };
  std::vector<double> column = {tap == 0 ? 1 / product_at(0) : 0};
  for (const double p : roots) {
    for (const double sign : {1, -1}) column.push_back(std::pow(sign * p, tap) / product_at(p));
  }
  column.push_back(is_last ? 1 : 0);
  return column;
}

// The conjugate of the filter's spectrum, with the inverse transform's factor.
std::vector<double> column_at_frequencies(Index tap) {
  constexpr double kShare = 1.0 / kFourierPatch;
  std::vector<double> column = {kShare, tap % 2 == 0 ? kShare : -kShare};
  for (Index k = 1; k < kFourierPatch / 2; ++k) {
    const double angle = 2 * std::numbers::pi * kShare * static_cast<double>(k * tap);
    const double real = 2 * kShare * std::cos(angle);
    const double imaginary = 2 * kShare * std::sin(angle);
    column.insert(column.end(), {real, imaginary - real, real + imaginary});
  }
  return column;
}

std::span<const double> roots_for(Index points) {
  if (points == 4) return kRoots<4>;
  return points == 6 ? std::span<const double>(kRoots<6>) : kRoots<8>;
}

float median_magnitude(std::span<const float> values) {
  std::vector<float> magnitudes;
  for (const float value : values) magnitudes.push_back(std::isfinite(value) ? std::abs(value) : 0);
  const auto middle = magnitudes.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

}  // namespace

Tiling::Tiling(Transform chosen, Index taps)
    : transform(chosen),
      kernel(taps),
      patch(kPatches[static_cast<int>(chosen)]),
      points(chosen == Transform::fourier ? kFourierPoints : patch),
      tile(patch - taps + 1) {}

std::vector<double> Tiling::filter_matrix() const {
  std::vector<double> matrix(points * kernel);
  for (Index tap = 0; tap < kernel; ++tap) {
    const std::vector<double> column =
        transform == Transform::fourier
            ? column_at_frequencies(tap)
            : column_at_roots(roots_for(points), tap, tap + 1 == kernel);
    for (Index p = 0; p < points; ++p) matrix[p * kernel + tap] = column[p];
  }
  return matrix;
}

RangeLimit RangeLimit::of(Transform transform, std::span<const float> bias, bool is_int16) {
  constexpr float kInt16Factor = 2;
  return {kLeastShares[static_cast<int>(transform)] * (is_int16 ? kInt16Factor : 1),
          median_magnitude(bias)};
}

}  // namespace tilewise::fast_conv
