#pragma once

#include <string>
#include <vector>

#include "core/array.hpp"
#include "core/file.hpp"
#include "io/samples.hpp"

namespace tilewise::tiff {

/// Aperio's JPEG 2000, which libtiff does not know.
inline constexpr int kAperioYCbCr = 33003;
inline constexpr int kAperioRgb = 33005;

/// One directory of a TIFF. Its pixels come in chunks: tiles, or strips as wide as the page.
struct Page {
  /// What pages must share to be planes of one volume.
  struct Format {
    Extent extent{};
    Extent chunk{};
    bool tiled = false;
    int channels = 1;
    StoredType type;
    int compression = 0;
    int photometric = 0;

    bool operator==(const Format&) const = default;
    bool is_jpeg2000() const;
  };

  Index directory = 0;  ///< Its offset in the file.
  Format format;
  bool reduced = false;  ///< Marked as a smaller copy of another page.
  bool mask = false;     ///< Marked as the transparency of another page.
  Alpha alpha = Alpha::none;
  std::string unsupported;  ///< What keeps its pixels from being read, if anything.
  std::string description;
  std::array<double, 3> spacing{};
  std::vector<std::byte> icc_profile;
  std::vector<std::byte> jpeg_tables;
  std::vector<Index> offsets;
  std::vector<Index> lengths;  ///< 0 for a chunk that was never written.

  Index held_bytes() const;
};

struct Pages {
  std::vector<Page> top_level;
  std::vector<Page> below_first;  ///< The first page's SubIFDs.
};

Pages read_pages(const File& file);

}  // namespace tilewise::tiff
