#pragma once

#include "io/geo/georeference.hpp"
#include "io/write/output_file.hpp"

// Sidecars are the files beside a TIFF, a PNG or a JPEG that GDAL reads with it.

namespace tilewise::geo {

enum class Sidecar {
  aux_xml,
  mask,
  overviews,
  world_file,         ///< Its extension derives from the raster's, as .tfw from .tif.
  shared_world_file,  ///< .wld. Rasters with the same stem share it, and the kinds below.
  tab,
  rpc,
};

/// Lists the sidecars that exist, in GDAL's order of priority. Extensions are in lower case or in
/// upper.
std::vector<std::filesystem::path> find_sidecars(const std::filesystem::path& raster, Sidecar kind);

/// Georeferences the raster as GDAL does: by its .aux.xml, or else as `info` says, or else by a
/// MapInfo .tab or a world file. It also takes band metadata from the .aux.xml. `record` is the
/// raster's tilewise metadata (see record.hpp), if any. `pixels_per_inch` is set for a TIFF, to 0
/// if it states none: ArcGIS's control points need it.
void apply_sidecars(const std::filesystem::path& raster, std::string_view record, ArrayInfo& info,
                    const std::optional<Triple>& pixels_per_inch = {});

// GDAL's two kinds of XML. Text that is not well formed is ignored, as in GDAL.

/// Takes each band's scale, offset, description, unit and colour from TIFF's tag GDAL_METADATA.
void apply_gdal_metadata(std::string_view xml, ArrayInfo& info);
/// Returns that tag for the first `samples` channels. Empty if they have no metadata. `is_rgb` if
/// the TIFF itself says that the first three are red, green and blue.
std::string gdal_metadata_of(const ArrayInfo& info, int samples, bool is_rgb);

/// Takes the bands and the no-data value from an .aux.xml file, and returns its georeference.
/// `pixels_per_inch` is as for `apply_sidecars`.
Georeference apply_aux_xml(std::string_view xml, ArrayInfo& info,
                           const std::optional<Triple>& pixels_per_inch);
std::string aux_xml_of(const ArrayInfo& info);

/// Keeps the sidecars of a TIFF, PNG or JPEG output consistent with it. It writes an .aux.xml if
/// the format cannot hold the georeferencing, and removes the sidecars of the file that is
/// replaced. One that we did not write is renamed instead of deleted.
class SidecarOutput {
 public:
  /// Fails if a sidecar that is shared with another raster would georeference the output wrongly.
  /// The output itself must be open already, as its lock also guards the sidecars.
  SidecarOutput(const std::filesystem::path& raster, const ArrayInfo& info, bool needs_aux_xml);

  /// Warns of the sidecars that will be renamed.
  void warn(Job& job) const;
  void sync() const;
  /// Call it after the output itself is committed.
  void commit();

 private:
  std::optional<OutputFile> aux_xml_;
  std::vector<std::filesystem::path> stale_;
  std::vector<std::filesystem::path> foreign_;
};

}  // namespace tilewise::geo
