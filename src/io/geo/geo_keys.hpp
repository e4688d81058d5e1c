#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewise::geo {

/// The GeoKeys that we read or write, except the parameters of projections.
enum class Key : std::uint16_t {
  model = 1024,
  raster = 1025,
  citation = 1026,
  geographic = 2048,
  geographic_citation = 2049,
  datum = 2050,
  prime_meridian = 2051,
  angular_unit = 2054,
  ellipsoid = 2056,
  semi_major_axis = 2057,
  semi_minor_axis = 2058,
  inverse_flattening = 2059,
  prime_meridian_longitude = 2061,
  to_wgs84 = 2062,
  projected = 3072,
  projected_citation = 3073,
  projection = 3074,
  method = 3075,
  linear_unit = 3076,
  linear_unit_size = 3077,
  vertical = 4096,
};

inline constexpr int kProjectedModel = 1;
inline constexpr int kGeographicModel = 2;
inline constexpr int kPixelIsArea = 1;
inline constexpr int kPixelIsPoint = 2;
inline constexpr int kUserDefined = 32767;

/// The values of the three tags that name a GeoTIFF's coordinate system. A key that is missing or
/// damaged reads as 0, or as empty.
struct GeoKeys {
  static constexpr int kDirectoryTag = 34735;
  static constexpr int kDoubleParamsTag = 34736;
  static constexpr int kAsciiParamsTag = 34737;

  bool operator==(const GeoKeys&) const = default;

  int value(Key key) const;
  /// Returns the value if it is an EPSG code, and else 0.
  int code(Key key) const { return value(key) < kUserDefined ? value(key) : 0; }
  std::vector<double> values(Key key) const;
  std::optional<double> number(Key key) const;
  std::string text_of(Key key) const;
  /// Whether they follow GeoTIFF 1.1, from which GDAL heeds the vertical system.
  bool is_version_1_1() const { return directory.size() > 2 && directory[2] == 1; }

  // Keys must be added in ascending order.
  void add(Key key, int value);
  void add(Key key, std::string_view text);

  std::vector<std::uint16_t> directory;
  std::vector<double> numbers;
  std::string ascii;
};

}  // namespace tilewise::geo
