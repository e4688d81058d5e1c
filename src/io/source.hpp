#pragma once

#include <string>

#include "core/array.hpp"
#include "core/file.hpp"

namespace tilewise {

/// An opened image file.
struct Source {
  std::string format;
  Pyramid levels;
};

/// The arrays of one file share its descriptor.
using SharedFile = std::shared_ptr<const File>;

/// Reads the file's header. Its content, not its name, tells the format.
Source open_source(const std::filesystem::path& path, const OpenOptions& options);

/// Micrometres per pixel, or 0 if the resolution is one that programs write for want of a real one.
double spacing_from_resolution(double pixels_per_metre);

}  // namespace tilewise
