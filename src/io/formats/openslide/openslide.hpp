#pragma once

#include <optional>

#include "io/open.hpp"

// The slides that OpenSlide reads for us. Only `open_slide` loads it.

namespace tilewise {

/// Whether a file that is in none of our own formats begins as some vendor's slide does.
bool may_be_slide(const File& file);
/// Whether the file is the thumbnail that stands for a MIRAX slide in a folder beside it.
bool has_slide_folder(const std::filesystem::path& path);
std::optional<std::filesystem::path> find_dicom_in(const std::filesystem::path& folder);

/// The background is white, unless the slide states another or is `fluorescent`.
Source open_slide(const std::filesystem::path& path, const OpenOptions& options,
                  bool fluorescent = false);

}  // namespace tilewise
