#pragma once

#include "io/geo/georeference.hpp"

// GDAL's two kinds of XML. Text that is not well formed says nothing, as in GDAL.

namespace tilewise::geo {

/// Takes each band's scale, offset, description, unit and colour from TIFF's tag GDAL_METADATA.
void apply_gdal_metadata(std::string_view xml, ArrayInfo& info);
/// That tag for the first `samples` channels. Empty if they have nothing to say. `is_rgb` if the
/// TIFF itself says that the first three are red, green and blue.
std::string gdal_metadata_of(const ArrayInfo& info, int samples, bool is_rgb);

/// Takes the bands and the no-data value from an .aux.xml file, and returns its georeference.
/// `pixels_per_inch` is as for `apply_sidecars`.
Georeference apply_aux_xml(std::string_view xml, ArrayInfo& info,
                           const std::optional<Triple>& pixels_per_inch);
std::string aux_xml_of(const ArrayInfo& info);

}  // namespace tilewise::geo
