#pragma once

#include "array/array.hpp"
#include "io/formats/tiff/stack.hpp"
#include "io/formats/tiff/write/directory_writer.hpp"
#include "io/formats/tiff/write/encoding.hpp"

// GeoTIFF's tags, and GDAL's tags and masks.

namespace tilewise::tiff {

/// Sets the georeferencing, the no-data value and the bands, from the tags of the stack's first
/// page, at which `tiff` is, and from the file's sidecars.
void read_georeference(const Stack& stack, const Handle& tiff, ArrayInfo& info);
/// Whether the page is the first of its file, which is the one that sidecars describe.
bool is_first(const Page& page);

/// Writes the GDAL_NODATA tag, which GDAL looks for in each overview too.
void write_no_data(const ArrayInfo& info, DirectoryWriter& directory);
void write_georeference(const Encoding& encoding, DirectoryWriter& directory);
/// Returns an upper bound on what `write_georeference` adds to a file.
Index georeference_bytes(const ArrayInfo& info);

// GDAL's per-dataset masks: directories of their own in a TIFF, or in a TIFF beside a raster.

/// Finds the masks among the pages that follow an image's, for `Source::masks`.
Pyramid masks_among(std::span<const PagePtr> pages, int orientation, bool skip_damaged);
/// Finds the masks in the raster's .msk file, if it has one.
Pyramid masks_beside(const File& raster, int orientation, bool skip_damaged);

}  // namespace tilewise::tiff
