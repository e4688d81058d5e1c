#pragma once

#include "io/geo/geo_keys.hpp"
#include "io/geo/proj.hpp"

namespace tilewise::geo {

/// A coordinate reference system, in each form that a file needs. A part that is unknown is empty.
/// Making one loads PROJ, unless it is a common system, or its keys give an EPSG code and its unit.
struct Crs {
  static constexpr int kWgs84 = 4326;

  static Crs from_keys(const GeoKeys& keys);
  /// From WKT, a PROJ string, or "EPSG:32633".
  static Crs from_text(const std::string& definition);
  static Crs wgs84() { return from_text("EPSG:4326"); }

  /// The name, for which this loads PROJ if the file gives none.
  std::string look_up_name() const;

  GeoKeys keys;            ///< A GeoTIFF's keys are kept unchanged.
  int code = 0;            ///< The EPSG code of the horizontal part.
  std::string id;          ///< As `World::crs`: the code, or else a PROJ string.
  std::string definition;  ///< What GDAL takes as text: codes, or else WKT.
  std::string name;
  std::string unit;
  double metres = 0;  ///< The length of that unit, or 0 for an angle.
};

/// The coordinate system that GeoKeys define by its parameters, without an EPSG code. Null if they
/// are incomplete, or name a projection that we do not know.
Proj::Object user_defined_crs(const Proj& proj, const GeoKeys& keys, const std::string& name,
                              const Proj::AxisUnit& unit);

}  // namespace tilewise::geo
