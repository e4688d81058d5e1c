#pragma once

#include "array/validity.hpp"
#include "io/formats/tiff/page.hpp"
#include "io/formats/tiff/write/directory_writer.hpp"
#include "io/open.hpp"
#include "memory/budget.hpp"

struct libdeflate_compressor;

// GDAL's per-dataset masks: directories of their own in a TIFF, or in a TIFF beside a raster.

namespace tilewise::tiff {

/// Finds the masks among the pages that follow an image's, for `Source::masks`.
Pyramid masks_among(std::span<const PagePtr> pages, int orientation, bool skip_damaged);
/// Finds the masks in the raster's .msk file, if it has one.
Pyramid masks_beside(const File& raster, int orientation, bool skip_damaged);

/// Packs a tile's validity into bits and deflates those, for one thread at a time.
class MaskEncoder {
 public:
  MaskEncoder(Index tile_side, Budget& budget);

  /// Claims the memory of `count` encoders.
  static void claim(Index tile_side, Budget& budget, int count);
  static Index worst_tile_bytes(Index tile_side);
  static void add_tags(Index tile_side, DirectoryWriter& directory);

  /// The result is valid until the next call.
  std::span<const std::byte> encode(const View& tile, const Validity& validity);

 private:
  std::shared_ptr<libdeflate_compressor> deflater_;
  Buffer bits_;
  Buffer packed_;
};

}  // namespace tilewise::tiff
