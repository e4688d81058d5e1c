#include "io/formats/tiff/write/encoding.hpp"

#include <libdeflate.h>

#include "backend/host_kernels.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/formats.hpp"
#include "io/formats/tiff/handle.hpp"
#include "io/formats/tiff/predictor.hpp"
#include "io/metadata/colours.hpp"

namespace tilewise::tiff {
namespace {

constexpr Index kTileSide = 256;
constexpr Index kSmallestTileSide = 16;  // TIFF requires a multiple of 16.
constexpr Index kLargestTileBytes = 2 * kMiB;
constexpr Index kCodecBytes = 2 * kMiB;
// Higher levels take several times as long, for a few percent.
constexpr int kDeflateLevel = 2;
constexpr int kZstdLevel = 3;

// The TIFF tag's value and the cost of each Compression, in that enumeration's order.
constexpr std::pair<int, WorkKind> kCompressions[] = {
    {COMPRESSION_NONE, WorkKind::sync},
    {COMPRESSION_JPEG, WorkKind::encode_jpeg},
    {COMPRESSION_ADOBE_DEFLATE, WorkKind::deflate},
    {COMPRESSION_ZSTD, WorkKind::zstd},
    {COMPRESSION_LZW, WorkKind::lzw}};

// Three unsigned channels count as RGB, unless they state other colours.
bool is_rgb(const ArrayInfo& info) {
  if (info.colour_channels() < 3) return false;
  const std::array stated = {info.band(0).colour, info.band(1).colour, info.band(2).colour};
  if (stated[0] || stated[1] || stated[2]) return std::ranges::equal(stated, kRedGreenBlue);
  return info.colour_channels() == 3 && lowest_of(info.dtype) == 0;
}

bool has_plain_rgb(const ArrayInfo& info) {
  return is_rgb(info) && info.colour_channels() == 3 &&
         std::ranges::count(info.bands, Band{}) == std::ssize(info.bands);
}

// A ColorMap has all reds, then all greens, then all blues, in 16 bits.
std::vector<int> colour_map(const ArrayInfo& info) {
  constexpr size_t kEntries = 256;
  constexpr int kWidening = 257;
  std::vector<int> map(3 * kEntries);
  for (size_t i = 0; i < std::min(kEntries, info.class_colours.size()); ++i) {
    for (size_t c = 0; c < 3; ++c) map[c * kEntries + i] = kWidening * info.class_colours[i][c];
  }
  return map;
}

}  // namespace

Encoding::Encoding(const ArrayInfo& array, const SaveOptions& options, bool ome,
                   std::string_view file)
    : info(array),
      // OME's readers take three samples in a page for red, green and blue, and drop their names.
      samples(!ome || has_plain_rgb(info) ? info.channels : 1),
      tile_size(kTileSide),
      quality(options.quality.value_or(JpegEncoder::kDefaultQuality)) {
  std::tie(compression, work_kind) =
      kCompressions[static_cast<int>(options.compression.value_or(Compression::deflate))];
  const bool jpeg = compression == COMPRESSION_JPEG;
  const bool floats = is_float(info.dtype);
  if (jpeg) check_jpeg({.channels = samples, .dtype = info.dtype, .labels = info.labels}, file);
  // The tiles of a small volume would be mostly padding.
  const Index needed = info.rank == 3 ? std::max(info.extent[kY], info.extent[kX]) : kTileSide;
  while (
      tile_size > kSmallestTileSide &&
      (tile_size * tile_size * info.pixel_bytes() > kLargestTileBytes || tile_size >= 2 * needed))
    tile_size /= 2;

  photometric = PHOTOMETRIC_MINISBLACK;
  if (samples > 1 && (jpeg || is_rgb(info)))
    photometric = jpeg ? PHOTOMETRIC_YCBCR : PHOTOMETRIC_RGB;
  if (samples > 1 && info.channel_names() == kCmykNames) photometric = PHOTOMETRIC_SEPARATED;
  if (!ome && has_palette(info)) photometric = PHOTOMETRIC_PALETTE;
  const bool is_signed = lowest_of(info.dtype) < 0;
  sample_format = floats ? SAMPLEFORMAT_IEEEFP : is_signed ? SAMPLEFORMAT_INT : SAMPLEFORMAT_UINT;
  // Bio-Formats does not know the predictor for floats, and few readers know those of rare types.
  const bool is_usual = floats ? !ome && info.dtype != DType::f16 : size_of(info.dtype) <= 4;
  const bool predicts = !jpeg && is_compressed() && !info.labels && is_usual;
  predictor = !predicts ? PREDICTOR_NONE : floats ? PREDICTOR_FLOATINGPOINT : PREDICTOR_HORIZONTAL;
}

void Encoding::add_tags(DirectoryWriter& directory) const {
  directory.add_shorts(TIFFTAG_SAMPLESPERPIXEL, {samples});
  directory.add_shorts(TIFFTAG_BITSPERSAMPLE, std::vector<int>(samples, 8 * size_of(info.dtype)));
  directory.add_shorts(TIFFTAG_SAMPLEFORMAT, std::vector<int>(samples, sample_format));
  directory.add_shorts(TIFFTAG_PHOTOMETRIC, {photometric});
  if (photometric == PHOTOMETRIC_PALETTE) directory.add_shorts(TIFFTAG_COLORMAP, colour_map(info));
  const bool is_grey = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_PALETTE;
  const int colours = is_grey                                ? 1
                      : photometric == PHOTOMETRIC_SEPARATED ? info.colour_channels()
                                                             : 3;
  std::vector<int> extras(samples - colours);
  if (info.alpha != Alpha::none && !extras.empty())
    extras.back() =
        info.alpha == Alpha::premultiplied ? EXTRASAMPLE_ASSOCALPHA : EXTRASAMPLE_UNASSALPHA;
  if (!extras.empty()) directory.add_shorts(TIFFTAG_EXTRASAMPLES, extras);

  directory.add_shorts(TIFFTAG_PLANARCONFIG, {PLANARCONFIG_CONTIG});
  directory.add_shorts(TIFFTAG_COMPRESSION, {compression});
  if (predictor != PREDICTOR_NONE) directory.add_shorts(TIFFTAG_PREDICTOR, {predictor});
  if (photometric == PHOTOMETRIC_YCBCR) {
    const int step = JpegEncoder::subsamples(quality) ? 2 : 1;
    directory.add_shorts(TIFFTAG_YCBCRSUBSAMPLING, {step, step});
    directory.add_rationals(TIFFTAG_REFERENCEBLACKWHITE, {0, 255, 128, 255, 128, 255});
  }
  directory.add_long(TIFFTAG_TILEWIDTH, tile_size);
  directory.add_long(TIFFTAG_TILELENGTH, tile_size);
}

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
  if (encoding.compression == COMPRESSION_ZSTD) zstd_.emplace(kZstdLevel);
  if (encoding.compression == COMPRESSION_ADOBE_DEFLATE)
    deflater_ =
        own_or_throw(libdeflate_alloc_compressor(kDeflateLevel), libdeflate_free_compressor);
}

void TileEncoder::claim(const Encoding& encoding, Budget& budget, int count) {
  budget.claim(count * (encoding.tile_bytes() + encoding.worst_tile_bytes()));
  budget.reserve(count * (kCodecBytes + 2 * encoding.tile_bytes()));
}

std::span<const std::byte> TileEncoder::encode(const View& tile) {
  const View dense = View::dense(plain_.data(), tile.dtype, tile.channels, tile.box);
  const bool predicts = (deflater_ || zstd_) && encoding_.predictor != PREDICTOR_NONE;
  const bool in_place = (jpeg_ || predicts) && tile.has_dense_rows();
  if (!in_place) cpu::strided_copy(tile, dense);
  if (predicts) predict(in_place ? tile : dense);
  const auto plain = bytes_at(plain_.data(), plain_.size());
  const auto packed = bytes_at(packed_.data(), packed_.size());
  if (jpeg_) return packed.first(jpeg_->encode(in_place ? tile : dense, packed));
  if (zstd_) return packed.first(zstd_->encode(plain, packed));
  if (deflater_) return packed.first(deflate());
  if (encoding_.compression == COMPRESSION_NONE) return plain;
  return packed.first(encode_with_libtiff());
}

// Applies the predictor into `plain_`. The tile may already lie there, so each row passes through
// `packed_`.
void TileEncoder::predict(const View& tile) {
  const View plain = View::dense(plain_.data(), tile.dtype, tile.channels, tile.box);
  const Predictor predictor = {encoding_.predictor, size_of(tile.dtype), tile.channels,
                               plain.row_bytes()};
  for_each_row(tile.box, [&](Index z, Index y) {
    predictor.apply(tile.row(z, y), packed_.data());
    std::copy_n(packed_.data(), plain.row_bytes(), plain.row(z, y));
  });
}

// Calls libdeflate directly, as libtiff would set up two compressors for each tile.
Index TileEncoder::deflate() {
  const size_t length = libdeflate_zlib_compress(deflater_.get(), plain_.data(), plain_.size(),
                                                 packed_.data(), packed_.size());
  ensure(length > 0, "a deflated tile fits its buffer");
  return static_cast<Index>(length);
}

// libtiff has no call that only compresses, so it writes a TIFF of one tile, and we keep the tile.
Index TileEncoder::encode_with_libtiff() {
  const Handle tiff = Handle::writing();
  const auto set = [&](uint32_t tag, Index value) {
    tiff.check(TIFFSetField(tiff.get(), tag, static_cast<int>(value)) != 0);
  };
  for (const uint32_t tag :
       {TIFFTAG_IMAGEWIDTH, TIFFTAG_IMAGELENGTH, TIFFTAG_TILEWIDTH, TIFFTAG_TILELENGTH}) {
    set(tag, encoding_.tile_size);
  }
  set(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
  set(TIFFTAG_SAMPLESPERPIXEL, encoding_.samples);
  set(TIFFTAG_BITSPERSAMPLE, 8 * size_of(encoding_.info.dtype));
  set(TIFFTAG_SAMPLEFORMAT, encoding_.sample_format);
  set(TIFFTAG_COMPRESSION, encoding_.compression);
  set(TIFFTAG_PREDICTOR, encoding_.predictor);
  tiff.capture(bytes_at(packed_.data(), packed_.size()));
  tiff.check(TIFFWriteEncodedTile(tiff.get(), 0, plain_.data(), plain_.size()) >= 0);
  return tiff.captured();
}

}  // namespace tilewise::tiff
