#pragma once

#include <string>
#include <vector>

#include "io/formats/tiff/handle.hpp"
#include "io/open.hpp"
#include "io/read/sample_convert.hpp"

namespace tilewise::tiff {

/// The Compression values for JPEG 2000 in Aperio's slides, which libtiff does not know.
inline constexpr int kAperioYCbCr = 33003;
inline constexpr int kAperioRgb = 33005;

/// Which decoder turns a tile or a strip into samples.
enum class Decoding {
  none,  ///< The samples are not compressed.
  jpeg,
  jpeg2000,
  libtiff,
  libtiff_rgba,  ///< For colour spaces that libtiff converts. It gives four bytes a pixel.
};

/// One directory of a TIFF. Its pixels come in chunks: tiles, or strips as wide as the page.
struct Page {
  /// What pages must share to be parts of one array.
  struct Format {
    Extent extent{};
    Extent chunk{};
    bool tiled = false;
    int samples = 1;      ///< The samples of a decoded pixel.
    bool planar = false;  ///< Each sample has chunks of its own.
    int bits = 8;         ///< The bits of a decoded sample.
    StoredType type;      ///< The smallest type that holds a sample.
    int compression = 0;
    int photometric = 0;
    int orientation = 1;
    Decoding decoding = Decoding::none;
    bool corrected = false;  ///< Whether `offsets` and `lengths` correct those in the file.

    bool operator==(const Format&) const = default;
    int samples_in_chunk() const { return planar ? 1 : samples; }
    /// Returns the size of a row of a decoded chunk.
    Index row_bytes() const;
    /// The size of this many such rows, which in a damaged file can overflow any integer type.
    double bytes_in_rows(Index rows) const {
      return static_cast<double>(row_bytes()) * static_cast<double>(rows);
    }
    std::string codec_name() const;
  };

  /// Returns the index in `offsets` and `lengths` of the chunk at a grid position.
  Index chunk_index(int sample, Index row, Index column) const;
  Index held_bytes() const;
  Handle open(bool mapped = false) const;

  SharedFile file;
  Index directory = 0;  ///< Its offset in the file.
  Format format;
  bool reduced = false;     ///< Marked as a smaller copy of another page.
  bool mask = false;        ///< Marked as the transparency of another page.
  bool blank = false;       ///< It stands for a plane that was never written.
  std::string unsupported;  ///< What keeps its pixels from being read, if anything.
  std::string shape_json;   ///< Its ImageDescription, if that is Python tifffile's JSON.
  std::vector<std::byte> jpeg_tables;
  std::vector<std::uint8_t> palette;  ///< Red, green and blue for each index.
  std::vector<Index> sub_ifds;
  std::vector<Index> offsets;
  std::vector<Index> lengths;  ///< 0 for a chunk that was never written.
};

using PagePtr = std::shared_ptr<const Page>;

/// Reads the directory that the handle is at. It may have at most `max_chunks` tiles or strips.
Page read_page(const SharedFile& file, const Handle& tiff, Index max_chunks);

}  // namespace tilewise::tiff
