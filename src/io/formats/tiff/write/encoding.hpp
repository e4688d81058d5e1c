#pragma once

#include <optional>
#include <span>

#include "io/codecs/codecs.hpp"
#include "io/formats/jpeg/codec.hpp"
#include "io/formats/tiff/write/directory_writer.hpp"

namespace tilewise::tiff {

/// How an array is stored in the TIFF that we write. Members hold the values of TIFF tags.
struct Encoding {
  /// Fails, naming `file`, if the options do not suit the array.
  Encoding(const ArrayInfo& array, const SaveOptions& options, bool ome, std::string_view file);

  Extent tile() const { return {1, tile_size, tile_size}; }
  Index tile_bytes() const { return tile_size * tile_size * samples * size_of(info.dtype); }
  bool is_compressed() const { return compression != COMPRESSION_NONE; }
  /// Returns an upper bound on the size of a compressed tile.
  Index worst_tile_bytes() const;
  void add_tags(DirectoryWriter& directory) const;

  const ArrayInfo& info;
  int samples;  ///< The channels that share a page.
  Index tile_size;
  int compression;
  int predictor;
  int photometric;
  int sample_format;
  int quality;
  WorkKind work_kind;
};

/// Compresses tiles, for one thread at a time.
class TileEncoder {
 public:
  TileEncoder(const Encoding& encoding, Budget& budget);

  /// Claims the memory of `count` encoders.
  static void claim(const Encoding& encoding, Budget& budget, int count);

  /// The result is valid until the next call.
  std::span<const std::byte> encode(const View& tile);

 private:
  void predict(const View& tile);
  Index deflate();
  Index encode_with_libtiff();

  const Encoding& encoding_;
  std::optional<JpegEncoder> jpeg_;
  std::optional<ZstdEncoder> zstd_;
  std::shared_ptr<libdeflate_compressor> deflater_;
  Buffer plain_;
  Buffer packed_;
};

}  // namespace tilewise::tiff
