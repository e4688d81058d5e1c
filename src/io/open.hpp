#pragma once

#include <string>

#include "array/array.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// What a reader does to the stored values unless `OpenOptions::raw` is set.
enum class Conversion {
  none,
  display,  ///< A palette, min-is-white inversion, or stretching to 8 bits. Labels skip it.
  scale,    ///< NIfTI's slope and intercept. The scaled values are what was measured.
};

/// One image of an opened file.
struct Source {
  Storage storage;
  Pyramid levels;           ///< The pyramid of the first time point.
  bool takes_axes = false;  ///< Whether `OpenOptions::axes` was applied.
  std::vector<Message> warnings;
  /// Makes the pyramid of any time point, on any thread. Unset if there is only one. A format need
  /// only give the levels their pixels and extents.
  std::function<Pyramid(Index)> time_point;
  Conversion conversion = Conversion::none;
  /// GDAL's mask band and its overviews, if any. `open_source` appends them to the levels.
  Pyramid masks;
};

/// The arrays of one file share its descriptor.
using SharedFile = std::shared_ptr<const File>;
inline SharedFile open_shared(const std::filesystem::path& path) {
  return std::make_shared<const File>(File::open(path));
}

/// Reads the file's header. Its content, not its name, tells the format. All channels are kept.
Source open_source(const std::filesystem::path& path, const OpenOptions& options);

/// As `open_source`, for a file that is known to hold labels, so a palette is not applied.
Source open_labels(const std::filesystem::path& path, const OpenOptions& options);

/// Returns the shape of an array as it is stored, whatever its axes mean.
std::vector<Index> read_shape(const std::filesystem::path& path);

// Helpers for the formats' readers.

/// Fails if the options ask for a series that the file does not have.
Index chosen_series(const OpenOptions& options, Index count, std::string_view file);

/// Infers the downsampling factors of a level that does not state its own scale.
Triple downsample_of(const Extent& base, const Extent& level);

/// Rotates and mirrors the pyramid for display. `orientation` is the value of the TIFF and EXIF
/// tag.
Pyramid oriented(Pyramid stored, int orientation);

/// The orientation in an EXIF block, which is laid out as a TIFF. 1, for upright, if it has none.
int exif_orientation(std::span<const std::byte> exif);

/// Sets `OpenOptions::raw`, as for a format whose palette only says how to show measured values.
OpenOptions as_stored(OpenOptions options);

/// Names end up on terminals and in XML, so they are made UTF-8 without control characters.
void clean_names(std::vector<std::string>& names);

/// The channel names of a CMYK image.
inline const std::vector<std::string> kCmykNames = {"cyan", "magenta", "yellow", "black"};

}  // namespace tilewise
