#pragma once

#include "io/output_file.hpp"

namespace tilewise::geo {

/// Leaves the sidecars of a TIFF, a PNG or a JPEG output true to it: writes the .aux.xml of a map
/// whose format cannot hold its place, and removes those of the file that the output replaces.
class SidecarOutput {
 public:
  /// Fails if a sidecar that is not the output's alone would misplace it. The output itself must
  /// be open already, as its lock also guards the sidecars.
  SidecarOutput(const std::filesystem::path& raster, const ArrayInfo& info, bool needs_aux_xml);

  void sync() const;
  /// Call it once the output has its name.
  void commit();

 private:
  std::optional<OutputFile> aux_xml_;
  std::vector<std::filesystem::path> stale_;
};

}  // namespace tilewise::geo
