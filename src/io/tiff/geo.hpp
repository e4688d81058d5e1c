#pragma once

#include "core/array.hpp"
#include "io/tiff/directory_writer.hpp"
#include "io/tiff/handle.hpp"

// GeoTIFF. The coordinate system is carried as it is, and never interpreted.

namespace tilewise::tiff {

/// Sets the placement, GDAL's value for no data, and the spacing if the map is in metres.
void read_georeference(const Handle& tiff, ArrayInfo& info);
void write_georeference(const ArrayInfo& info, DirectoryWriter& directory);

}  // namespace tilewise::tiff
