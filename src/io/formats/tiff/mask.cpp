#include "io/formats/tiff/mask.hpp"

#include <libdeflate.h>

#include "io/formats/tiff/directories.hpp"
#include "io/formats/tiff/stack.hpp"
#include "io/geo/sidecars.hpp"
#include "io/limits.hpp"
#include "io/read/oriented.hpp"

namespace tilewise::tiff {
namespace {

constexpr Index kBitsInByte = 8;

Index bytes_of_bits(Index tile_side) { return tile_side * tile_side / kBitsInByte; }

Pyramid mask_levels(std::span<const PagePtr> pages, int orientation, bool skip_damaged) {
  Pyramid levels;
  for (const PagePtr& page : pages.first(std::min<size_t>(pages.size(), kMaxLevels))) {
    const Stack stack{{page}, 1, true, page->held_bytes()};
    levels.push_back({stack_array(stack, stack.describe(), skip_damaged)});
  }
  return levels.empty() ? levels : oriented(std::move(levels), orientation);
}

// GDAL ignores a file that does not say what kind of mask it is.
bool is_mask_file(const File& file) {
  return Handle::reading(file).text(TIFFTAG_GDAL_METADATA).find("INTERNAL_MASK_FLAGS_1") !=
         std::string::npos;
}

}  // namespace

Pyramid masks_among(std::span<const PagePtr> pages, int orientation, bool skip_damaged) {
  std::vector<PagePtr> masks;
  std::ranges::copy_if(pages, std::back_inserter(masks),
                       [](const PagePtr& page) { return page->mask; });
  return mask_levels(masks, orientation, skip_damaged);
}

Pyramid masks_beside(const File& raster, int orientation, bool skip_damaged) {
  const auto found = geo::find_sidecars(raster.name(), geo::Sidecar::mask);
  if (found.empty()) return {};
  const auto file = std::make_shared<const File>(File::open(found.front()));
  Pyramid levels = with_corruption_context(file->name(), "TIFF", [&] {
    if (!is_mask_file(*file)) return Pyramid{};
    Directories directories(file);
    std::vector<PagePtr> pages(std::min(directories.size(), kMaxLevels));
    for (Index i = 0; i < std::ssize(pages); ++i) pages[i] = directories.page(i);
    return mask_levels(pages, orientation, skip_damaged);
  });
  if (levels.empty()) return levels;
  ArrayInfo info = levels.front().array->info();
  info.sources = {found.front()};
  levels.front().array = with_info(levels.front().array, std::move(info));
  return levels;
}

MaskEncoder::MaskEncoder(Index tile_side, Budget& budget)
    : deflater_(libdeflate_alloc_compressor(1), libdeflate_free_compressor),
      bits_(budget.allocate(bytes_of_bits(tile_side))),
      packed_(budget.allocate(worst_tile_bytes(tile_side))) {
  if (!deflater_) throw std::bad_alloc();
}

void MaskEncoder::claim(Index tile_side, Budget& budget, int count) {
  constexpr Index kDeflaterBytes = 256 * kKiB;
  budget.claim(count * (bytes_of_bits(tile_side) + worst_tile_bytes(tile_side)));
  budget.reserve(count * kDeflaterBytes);
}

Index MaskEncoder::worst_tile_bytes(Index tile_side) { return bytes_of_bits(tile_side) + kKiB; }

void MaskEncoder::add_tags(Index tile_side, DirectoryWriter& directory) {
  directory.add_shorts(TIFFTAG_SAMPLESPERPIXEL, {1});
  directory.add_shorts(TIFFTAG_BITSPERSAMPLE, {1});
  directory.add_shorts(TIFFTAG_PHOTOMETRIC, {PHOTOMETRIC_MASK});
  directory.add_shorts(TIFFTAG_PLANARCONFIG, {PLANARCONFIG_CONTIG});
  directory.add_shorts(TIFFTAG_COMPRESSION, {COMPRESSION_ADOBE_DEFLATE});
  directory.add_long(TIFFTAG_TILEWIDTH, tile_side);
  directory.add_long(TIFFTAG_TILELENGTH, tile_side);
}

std::span<const std::byte> MaskEncoder::encode(const View& tile, const Validity& validity) {
  auto* to = bits_.as<uint8_t>();
  with_type(tile.dtype, [&]<class T>(T) {
    const ValidValues<T> valid(validity, tile.channels);
    for_each_row(tile.box, [&](Index z, Index y) {
      const T* row = tile.row<T>(z, y);
      for (Index x = 0; x < tile.width(); x += kBitsInByte) {
        unsigned byte = 0;
        for (Index k = x; k < x + kBitsInByte; ++k)
          byte = byte << 1 | (valid.is_valid(row + k * tile.channels, 0) ? 1U : 0U);
        *to++ = static_cast<uint8_t>(byte);
      }
    });
  });
  const size_t length = libdeflate_zlib_compress(deflater_.get(), bits_.data(), bits_.size(),
                                                 packed_.data(), packed_.size());
  ensure(length > 0, "a deflated mask fits its buffer");
  return bytes_at(packed_.data(), static_cast<Index>(length));
}

}  // namespace tilewise::tiff
