#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/geo/gcps.hpp"

namespace tilewise::geo {

/// Rational polynomial coefficients: a sensor's model, which maps a height, a latitude and a
/// longitude to pixels. The centre of the first pixel is 0.
class Rpc {
 public:
  static constexpr size_t kCount = 92;

  /// A range of the values, as GDAL's metadata and an .RPB file name it.
  struct Field {
    std::string_view name;
    std::string_view rpb_name;
    size_t first;
    size_t count = 1;
  };
  static std::span<const Field> fields();

  /// Takes values in the order of the TIFF tag. Returns nothing if any is missing or invalid.
  static std::optional<Rpc> from_values(std::span<const double> values);
  static std::optional<Rpc> from_fields(
      const std::function<std::vector<double>(const Field&)>& values_of);
  std::span<const double> values() const { return values_; }

  /// Returns the model after `forward` is applied to the pixel coordinates. Returns nothing if
  /// there is none, as for a rotation where lines and samples have different denominators.
  std::optional<Rpc> moved(const Affine& forward) const;

  /// Returns a pixel's ground coordinates at a height of 0, which is what GDAL assumes without an
  /// elevation model.
  Triple place_of(const Triple& pixel) const;
  /// Returns a grid of ground control points over an image, at that height.
  std::vector<Gcp> sampled(const Extent& extent) const;

 private:
  Triple pixel_of(const Triple& place) const;

  std::array<double, kCount> values_{};
};

}  // namespace tilewise::geo
