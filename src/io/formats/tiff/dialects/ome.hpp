#pragma once

#include "io/formats/tiff/series.hpp"

namespace tilewise::tiff {

bool is_ome(std::string_view description);

/// Returns nothing if the OME-XML is unreadable, or is about other pixels than the file has.
std::optional<Series> read_ome(Directories& directories, std::string_view description,
                               const OpenOptions& options);

/// Also gives the directories that `Series::stack_at` is to be called with.
std::pair<Series, Directories> read_ome_companion(const File& file, const OpenOptions& options);

/// OME-XML for a file whose pages each have this many samples, and go through a plane's channels
/// before the next plane.
std::string write_ome(const ArrayInfo& info, int samples);

}  // namespace tilewise::tiff
