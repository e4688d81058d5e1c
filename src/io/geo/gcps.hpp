#pragma once

#include <span>
#include <vector>

#include "base/affine.hpp"

namespace tilewise::geo {

/// A ground control point.
struct Gcp {
  Triple pixel;  ///< The centre of the first pixel is 0. Its z is 0.
  Triple place;  ///< The ground coordinates. Its z is the height.
};

/// The polynomial from pixels to ground coordinates that fits ground control points by least
/// squares.
class GcpPolynomial {
 public:
  /// The order is 1 or 2. Returns nothing if the points do not determine a polynomial.
  static std::optional<GcpPolynomial> fit(std::span<const Gcp> points, int order);

  Triple operator()(const Triple& pixel) const;
  /// Returns the affine terms, which are the whole polynomial at order 1. z is unchanged.
  Affine linear_part() const;

 private:
  static constexpr int kMaxTerms = 6;
  using Terms = std::array<double, kMaxTerms>;

  Terms terms_at(const Triple& pixel) const;

  // Pixels are centred and scaled, which keeps the equations well conditioned.
  Triple centre_{};
  double radius_ = 0;
  Triple origin_{};
  std::array<Terms, 3> weights_{};  // The coefficients for each ground axis.
};

/// Points that all lie near the antimeridian get longitudes that run on past 180, as in GDAL.
std::vector<Gcp> unwrapped(std::vector<Gcp> points);

}  // namespace tilewise::geo
