#include "io/tiff/encoding.hpp"

#include "core/fail.hpp"
#include "io/tiff/handle.hpp"

namespace tilewise::tiff {
namespace {

constexpr Index kTileSide = 256;
constexpr Index kSmallestTileSide = 16;  // TIFF's own rule.
constexpr Index kLargestTileBytes = 2 * kMiB;
constexpr Index kCodecBytes = 2 * kMiB;
constexpr int kDefaultQuality = 85;
// Higher levels take several times as long, for a few percent.
constexpr int kDeflateLevel = 2;
constexpr int kZstdLevel = 3;

int compression_tag(Compression compression) {
  switch (compression) {
    case Compression::none: return COMPRESSION_NONE;
    case Compression::jpeg: return COMPRESSION_JPEG;
    case Compression::zstd: return COMPRESSION_ZSTD;
    case Compression::lzw: return COMPRESSION_LZW;
    case Compression::deflate: break;
  }
  return COMPRESSION_ADOBE_DEFLATE;
}

void check_jpeg(const ArrayInfo& info, std::string_view file) {
  if (info.labels) {
    fail(Fault::usage, "{}: --compression jpeg would corrupt the labels; use deflate, zstd or lzw",
         file);
  }
  if (info.dtype != DType::u8 || (info.channels != 1 && info.channels != 3)) {
    fail(Fault::usage,
         "{}: --compression jpeg takes 1 or 3 channels of uint8, not {} of {}; use deflate, zstd "
         "or lzw",
         file, info.channels, name_of(info.dtype));
  }
}

}  // namespace

Encoding::Encoding(const ArrayInfo& array, const SaveOptions& options, std::string_view file)
    : info(array),
      tile_side(kTileSide),
      compression(compression_tag(options.compression.value_or(Compression::deflate))),
      quality(options.quality.value_or(kDefaultQuality)) {
  const bool jpeg = compression == COMPRESSION_JPEG;
  const bool floats = info.dtype == DType::f32;
  const bool is_signed = lowest_of(info.dtype) < 0;
  if (jpeg) check_jpeg(info, file);
  while (tile_side > kSmallestTileSide && tile_bytes() > kLargestTileBytes) tile_side /= 2;

  const bool colour = info.channels - (info.alpha != Alpha::none ? 1 : 0) == 3 && !is_signed;
  photometric = !colour ? PHOTOMETRIC_MINISBLACK : jpeg ? PHOTOMETRIC_YCBCR : PHOTOMETRIC_RGB;
  sample_format = floats ? SAMPLEFORMAT_IEEEFP : is_signed ? SAMPLEFORMAT_INT : SAMPLEFORMAT_UINT;
  const bool predicts = !jpeg && compression != COMPRESSION_NONE && !info.labels;
  predictor = !predicts ? PREDICTOR_NONE : floats ? PREDICTOR_FLOATINGPOINT : PREDICTOR_HORIZONTAL;
}

bool Encoding::is_compressed() const { return compression != COMPRESSION_NONE; }

Index Encoding::worst_tile_bytes() const {
  constexpr Index kHeaders = 2 * kKiB;
  if (compression == COMPRESSION_NONE) return tile_bytes();
  if (compression == COMPRESSION_JPEG)
    return tile_bytes() * (JpegEncoder::subsamples(quality) ? 1 : 2) + kHeaders;
  if (compression == COMPRESSION_LZW) return tile_bytes() * 3 / 2 + kHeaders;
  return tile_bytes() + tile_bytes() / 100 + kHeaders;
}

TileEncoder::TileEncoder(const Encoding& encoding, Budget& budget)
    : encoding_(encoding),
      plain_(budget.allocate(encoding.tile_bytes())),
      packed_(budget.allocate(encoding.worst_tile_bytes())) {
  if (encoding.compression == COMPRESSION_JPEG) jpeg_.emplace(encoding.quality);
}

void TileEncoder::claim(const Encoding& encoding, Budget& budget, int count) {
  budget.claim(count * (encoding.tile_bytes() + encoding.worst_tile_bytes()));
  budget.reserve(count * (kCodecBytes + 2 * encoding.tile_bytes()));
}

std::span<const std::byte> TileEncoder::encode(const View& tile) {
  if (jpeg_)
    return bytes_at(packed_.data(), jpeg_->encode(tile, bytes_at(packed_.data(), packed_.size())));
  copy_pixels(tile, encoding_.info.view(plain_.data(), tile.box));
  if (encoding_.compression == COMPRESSION_NONE) return bytes_at(plain_.data(), plain_.size());
  return bytes_at(packed_.data(), encode_with_libtiff());
}

// libtiff has no call that only compresses, so it writes a TIFF of one tile, and we keep the tile.
Index TileEncoder::encode_with_libtiff() {
  const Handle tiff = Handle::writing();
  const auto set = [&](uint32_t tag, Index value) {
    tiff.check(TIFFSetField(tiff.get(), tag, static_cast<int>(value)) != 0);
  };
  for (const uint32_t tag :
       {TIFFTAG_IMAGEWIDTH, TIFFTAG_IMAGELENGTH, TIFFTAG_TILEWIDTH, TIFFTAG_TILELENGTH}) {
    set(tag, encoding_.tile_side);
  }
  set(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
  set(TIFFTAG_SAMPLESPERPIXEL, encoding_.info.channels);
  set(TIFFTAG_BITSPERSAMPLE, 8 * size_of(encoding_.info.dtype));
  set(TIFFTAG_SAMPLEFORMAT, encoding_.sample_format);
  set(TIFFTAG_COMPRESSION, encoding_.compression);
  set(TIFFTAG_PREDICTOR, encoding_.predictor);
  if (encoding_.compression == COMPRESSION_ADOBE_DEFLATE) set(TIFFTAG_ZIPQUALITY, kDeflateLevel);
  if (encoding_.compression == COMPRESSION_ZSTD) set(TIFFTAG_ZSTD_LEVEL, kZstdLevel);
  tiff.capture(bytes_at(packed_.data(), packed_.size()));
  tiff.check(TIFFWriteEncodedTile(tiff.get(), 0, plain_.data(), plain_.size()) >= 0);
  return tiff.captured();
}

}  // namespace tilewise::tiff
