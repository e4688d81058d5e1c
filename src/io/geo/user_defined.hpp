#pragma once

#include "io/geo/geo_keys.hpp"
#include "io/geo/proj.hpp"

namespace tilewise::geo {

/// The coordinate system that keys spell out, for want of a code. Null if they are incomplete, or
/// name a projection that we do not know.
Proj::Object user_defined_crs(const Proj& proj, const GeoKeys& keys, const std::string& name,
                              const Proj::AxisUnit& unit);

}  // namespace tilewise::geo
