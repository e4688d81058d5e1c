#pragma once

#include "io/geo/georeference.hpp"

// The files beside a TIFF, a PNG or a JPEG that GDAL reads with it.

namespace tilewise::geo {

enum class Sidecar {
  aux_xml,
  mask,
  overviews,
  world_file,         ///< Under an extension that comes from the raster's.
  shared_world_file,  ///< .wld, which rasters of one stem share, as they do the rest.
  tab,
  rpc,
};

/// Lists the sidecars that exist, in GDAL's order of priority. Extensions are in lower case or in
/// upper.
std::vector<std::filesystem::path> find_sidecars(const std::filesystem::path& raster, Sidecar kind);

/// Adds a sidecar to the array's sources, after the raster.
void add_source(const std::filesystem::path& raster, const std::filesystem::path& sidecar,
                ArrayInfo& info);

/// Places the raster as GDAL does: by its .aux.xml, or else as `info` says, or else by a table or a
/// world file. It also takes what the first says of the bands. `record` is ours, if it has one.
/// `pixels_per_inch` is set for a TIFF, to 0 if it states none: ArcGIS's control points need it.
void apply_sidecars(const std::filesystem::path& raster, std::string_view record, ArrayInfo& info,
                    const std::optional<Triple>& pixels_per_inch = {});

}  // namespace tilewise::geo
