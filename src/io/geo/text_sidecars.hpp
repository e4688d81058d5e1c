#pragma once

#include "io/geo/georeference.hpp"

// The plain text files that place a raster. Each gives nothing for text that is not of its kind.

namespace tilewise::geo {

/// ESRI's six lines.
std::optional<Affine> parse_world_file(std::string_view content);
/// MapInfo's raster table. Of its coordinate systems, only those on WGS 84 that are geographic or
/// transverse Mercator are known.
Georeference parse_tab_file(std::string_view content);
/// An .RPB file, or an _RPC.TXT file.
std::optional<Rpc> parse_rpc_file(std::string_view content);

}  // namespace tilewise::geo
