#pragma once

#include "array/array_info.hpp"
#include "io/geo/crs.hpp"
#include "io/geo/rpc.hpp"

namespace tilewise {

/// A raster's georeferencing, in GDAL's terms. Its geotransform takes precedence over its ground
/// control points, and those over its RPCs. In all three, the first pixel's centre is 0.
struct Georeference {
  /// Returns the georeference of an array's own pixels, which is empty if it has none.
  static Georeference of(const ArrayInfo& info);

  /// Georeferences the array. A coordinate system alone is recorded, but gives it no position.
  void place(ArrayInfo& info) const;

  bool is_placed() const { return transform || !gcps.empty() || rpc; }
  /// Returns the CRS of the world coordinates. Empty if too few control points leave them in
  /// pixels.
  geo::Crs world_crs() const;
  /// Returns the map from world coordinates, which are only an affine fit to the control points or
  /// the RPCs, to exact ones. Unset if they are exact already.
  std::function<Triple(const Triple&)> correction() const;

  geo::Crs crs;
  std::optional<Affine> transform;
  std::vector<geo::Gcp> gcps;
  std::optional<geo::Rpc> rpc;
  /// Maps the pixel coordinates that the members above use to the world. `place` sets it.
  Affine frame;
};

namespace geo {

/// From pixel centres to GDAL's pixels and lines, which count from the first one's corner.
inline constexpr Affine kToCorners = {{{{1, 0, 0, 0}, {0, 1, 0, 0.5}, {0, 0, 1, 0.5}}}};
inline constexpr Affine kFromCorners = {{{{1, 0, 0, 0}, {0, 1, 0, -0.5}, {0, 0, 1, -0.5}}}};

/// Returns nothing if the map is not finite, or is singular.
std::optional<Affine> checked_transform(const Affine& map);
/// Fits a map to the points by least squares, and checks it likewise.
std::optional<Affine> fit_affine(std::span<const Gcp> points);
/// Each tie point has six numbers: pixel, line, 0, x, y and z. Those that are not finite are left
/// out.
std::vector<Gcp> gcps_from_tie_points(std::span<const double> ties, const Affine& to_centres);
std::vector<double> tie_points_of(std::span<const Gcp> gcps, const Affine& from_centres);

}  // namespace geo
}  // namespace tilewise
