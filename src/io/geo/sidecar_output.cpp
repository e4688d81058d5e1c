#include "io/geo/sidecar_output.hpp"

#include <unistd.h>

#include <cerrno>

#include "core/fail.hpp"
#include "io/geo/gdal_metadata.hpp"
#include "io/geo/sidecars.hpp"
#include "io/location.hpp"

namespace tilewise::geo {

SidecarOutput::SidecarOutput(const std::filesystem::path& raster, const ArrayInfo& info,
                             bool needs_aux_xml) {
  using enum Sidecar;
  const Georeference own = Georeference::of(info);
  const std::filesystem::path written = raster.string() + ".aux.xml";
  if (needs_aux_xml && own.is_placed()) {
    aux_xml_.emplace(written, true, info.sources);
    const std::string xml = aux_xml_of(info);
    aux_xml_->file().write(0, std::as_bytes(std::span(xml)));
  }
  std::error_code ignored;
  const bool replaces = std::filesystem::exists(raster, ignored);
  for (const Sidecar kind : {aux_xml, mask, overviews, world_file, shared_world_file, tab, rpc}) {
    for (const std::filesystem::path& path : find_sidecars(raster, kind)) {
      const bool is_input = std::ranges::any_of(
          info.sources, [&](const std::filesystem::path& source) { return overlap(path, source); });
      const bool has_whole_name = kind <= overviews;
      // One that waits beside a new name may have been put there for it.
      if (!has_whole_name && !replaces && !is_input) continue;
      if (kind <= world_file && !is_input) {
        if (!aux_xml_ || path != written) stale_.push_back(path);
      } else if (has_whole_name || !own.transform) {
        const bool is_same = kind == rpc && is_input && info.placement.to_source() == Affine{};
        if (is_same) continue;
        fail(Fault::usage, "{}: GDAL would place it by {}; choose another name, or remove that",
             raster.string(), path.string());
      }
    }
  }
}

void SidecarOutput::sync() const {
  if (aux_xml_) aux_xml_->sync();
}

void SidecarOutput::commit() {
  for (const std::filesystem::path& path : stale_) {
    if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_with_errno(path.string(), "remove it");
  }
  if (aux_xml_) aux_xml_->commit();
}

}  // namespace tilewise::geo
