#pragma once

#include <filesystem>
#include <string>

#include "base/box.hpp"

namespace tilewise {

/// A file that a person wrote, as UTF-8 with a line feed after each line. It may be saved as UTF-8,
/// UTF-16 or Windows-1252, with any line ends. Spaces that do not break become plain ones. Fails,
/// calling it `what`, if it has over `max_bytes`.
std::string read_text(const std::filesystem::path& path, Index max_bytes, std::string_view what);

}  // namespace tilewise
