#include "io/tiff/page.hpp"

#include "core/fail.hpp"
#include "core/grid.hpp"
#include "io/source.hpp"
#include "io/tiff/handle.hpp"

namespace tilewise::tiff {
namespace {

constexpr size_t kMostPages = 100'000;

Page::Format read_format(const Handle& tiff) {
  using Kind = StoredType::Kind;
  const auto sample_format = tiff.field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  Page::Format format{
      .extent = {1, tiff.field<uint32_t>(TIFFTAG_IMAGELENGTH),
                 tiff.field<uint32_t>(TIFFTAG_IMAGEWIDTH)},
      .tiled = TIFFIsTiled(tiff.get()) != 0,
      .channels = tiff.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL),
      .type = {sample_format == SAMPLEFORMAT_IEEEFP ? Kind::floating
               : sample_format == SAMPLEFORMAT_INT  ? Kind::signed_integer
                                                    : Kind::unsigned_integer,
               tiff.field<uint16_t>(TIFFTAG_BITSPERSAMPLE) / 8},
      .compression = tiff.field<uint16_t>(TIFFTAG_COMPRESSION),
      .photometric = tiff.field<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK)};
  if (format.tiled) {
    format.chunk = {1, tiff.field<uint32_t>(TIFFTAG_TILELENGTH),
                    tiff.field<uint32_t>(TIFFTAG_TILEWIDTH)};
  } else {
    format.chunk = format.extent;
    format.chunk[kY] =
        std::min<Index>(tiff.field<uint32_t>(TIFFTAG_ROWSPERSTRIP), format.extent[kY]);
  }
  if (std::ranges::min(format.chunk) < 1) fail(Fault::input, "its tiles or strips have no size");
  return format;
}

std::string find_unsupported(const Handle& tiff, const Page::Format& format) {
  const auto bits = tiff.field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const bool jpeg = format.compression == COMPRESSION_JPEG;
  const bool colour = format.channels == 3 && bits == 8;
  if (bits % 8 != 0 || !format.type.dtype()) return text("{}-bit samples", bits);
  if (tiff.field<uint16_t>(TIFFTAG_SAMPLEFORMAT) > SAMPLEFORMAT_VOID) return "complex samples";
  if (format.channels > 1 && tiff.field<uint16_t>(TIFFTAG_PLANARCONFIG) != PLANARCONFIG_CONTIG) {
    return "channels in separate planes";
  }
  if (const auto turn = tiff.field<uint16_t>(TIFFTAG_ORIENTATION); turn != ORIENTATION_TOPLEFT) {
    return text("orientation {}", turn);
  }
  if (tiff.field<uint32_t>(TIFFTAG_IMAGEDEPTH) > 1) return "an image depth";
  const bool ycbcr_decodes = colour && (jpeg || format.is_jpeg2000());
  if (format.photometric != PHOTOMETRIC_MINISBLACK && format.photometric != PHOTOMETRIC_RGB &&
      (format.photometric != PHOTOMETRIC_YCBCR || !ycbcr_decodes)) {
    return text("photometric interpretation {}", format.photometric);
  }
  const bool grey = format.channels == 1 && bits == 8;
  if ((jpeg && !colour && !grey) || (format.compression == kAperioYCbCr && !colour) ||
      (format.is_jpeg2000() && !format.type.is_native())) {
    return text("{} channels of {} bits in compression {}", format.channels, bits,
                format.compression);
  }
  if (format.compression == COMPRESSION_OJPEG ||
      (!format.is_jpeg2000() && TIFFIsCODECConfigured(format.compression) == 0)) {
    return text("compression {}", format.compression);
  }
  return {};
}

std::array<double, 3> read_spacing(const Handle& tiff) {
  const auto unit = tiff.field<uint16_t>(TIFFTAG_RESOLUTIONUNIT);
  const double per_metre = unit == RESUNIT_CENTIMETER ? 100 : unit == RESUNIT_INCH ? 1 / 0.0254 : 0;
  return {0, spacing_from_resolution(tiff.field<float>(TIFFTAG_YRESOLUTION) * per_metre),
          spacing_from_resolution(tiff.field<float>(TIFFTAG_XRESOLUTION) * per_metre)};
}

void read_chunk_table(const Handle& tiff, Page& page, Index file_bytes) {
  const Index count =
      page.format.tiled ? TIFFNumberOfTiles(tiff.get()) : TIFFNumberOfStrips(tiff.get());
  if (count != Grid(Box::of(page.format.extent), page.format.chunk).size() || count > file_bytes) {
    fail(Fault::input, "its size and its count of tiles or strips disagree");
  }
  constexpr uint64_t kFarthest = uint64_t{1} << 61;  // Past any file, and safe to add.
  page.offsets.reserve(count);
  page.lengths.reserve(count);
  for (uint32_t i = 0; i < count; ++i) {
    int bad_offset = 0;
    int bad_length = 0;
    page.offsets.push_back(
        std::min(TIFFGetStrileOffsetWithErr(tiff.get(), i, &bad_offset), kFarthest));
    page.lengths.push_back(
        std::min(TIFFGetStrileByteCountWithErr(tiff.get(), i, &bad_length), kFarthest));
    tiff.check(bad_offset == 0 && bad_length == 0);
  }
}

Alpha alpha_of(int extra_sample) {
  if (extra_sample == EXTRASAMPLE_ASSOCALPHA) return Alpha::premultiplied;
  return extra_sample == EXTRASAMPLE_UNASSALPHA ? Alpha::straight : Alpha::none;
}

Page read_page(const Handle& tiff, Index file_bytes) {
  const auto bytes_of = [&](uint32_t tag) {
    const auto bytes = tiff.array<std::byte, uint32_t>(tag);
    return std::vector(bytes.begin(), bytes.end());
  };
  const auto kind = tiff.field<uint32_t>(TIFFTAG_SUBFILETYPE);
  const auto extras = tiff.array<uint16_t, uint16_t>(TIFFTAG_EXTRASAMPLES);
  Page page{.directory = static_cast<Index>(TIFFCurrentDirOffset(tiff.get())),
            .format = read_format(tiff),
            .reduced = (kind & FILETYPE_REDUCEDIMAGE) != 0,
            .mask = (kind & FILETYPE_MASK) != 0,
            .alpha = alpha_of(extras.empty() ? EXTRASAMPLE_UNSPECIFIED : extras.back()),
            .description = tiff.field<const char*>(TIFFTAG_IMAGEDESCRIPTION, ""),
            .spacing = read_spacing(tiff),
            .icc_profile = bytes_of(TIFFTAG_ICCPROFILE)};
  page.unsupported = find_unsupported(tiff, page.format);
  if (page.format.compression == COMPRESSION_JPEG) page.jpeg_tables = bytes_of(TIFFTAG_JPEGTABLES);
  if (page.unsupported.empty()) read_chunk_table(tiff, page, file_bytes);
  return page;
}

}  // namespace

bool Page::Format::is_jpeg2000() const {
  return compression == kAperioYCbCr || compression == kAperioRgb ||
         compression == COMPRESSION_JP2000;
}

Index Page::held_bytes() const {
  return static_cast<Index>(sizeof(Page) + description.size() + icc_profile.size() +
                            jpeg_tables.size() + 2 * offsets.size() * sizeof(Index));
}

Pages read_pages(const File& file) {
  const Handle tiff = Handle::reading(file);
  const auto listed = tiff.array<uint64_t, uint16_t>(TIFFTAG_SUBIFD);
  const std::vector<uint64_t> below(listed.begin(), listed.end());
  Pages pages;
  while (true) {
    pages.top_level.push_back(read_page(tiff, file.size()));
    if (pages.top_level.size() > 1) pages.top_level.back().icc_profile = {};
    if (TIFFLastDirectory(tiff.get()) != 0) break;
    if (pages.top_level.size() == kMostPages)
      fail(Fault::input, "it has over {} pages", kMostPages);
    tiff.check(TIFFReadDirectory(tiff.get()) != 0);
  }
  for (const uint64_t offset : below) {
    tiff.check(TIFFSetSubDirectory(tiff.get(), offset) != 0);
    pages.below_first.push_back(read_page(tiff, file.size()));
    pages.below_first.back().reduced = true;
  }
  return pages;
}

}  // namespace tilewise::tiff
