#pragma once

#include "io/write/output_file.hpp"

namespace tilewise::geo {

/// Leaves the sidecars of a TIFF, a PNG or a JPEG output true to it: writes the .aux.xml of a map
/// whose format cannot hold its place, and takes away those of the file that the output replaces.
/// One that we did not write is renamed, and not deleted.
class SidecarOutput {
 public:
  /// Fails if a sidecar that is not the output's alone would misplace it. The output itself must
  /// be open already, as its lock also guards the sidecars.
  SidecarOutput(const std::filesystem::path& raster, const ArrayInfo& info, bool needs_aux_xml);

  /// Warns of the sidecars that will be renamed.
  void warn(Job& job) const;
  void sync() const;
  /// Call it once the output has its name.
  void commit();

 private:
  std::optional<OutputFile> aux_xml_;
  std::vector<std::filesystem::path> stale_;
  std::vector<std::filesystem::path> foreign_;
};

}  // namespace tilewise::geo
