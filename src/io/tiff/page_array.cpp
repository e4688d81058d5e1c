#include "io/tiff/page_array.hpp"

#include <optional>

#include "core/lender.hpp"
#include "core/tiled_reader.hpp"
#include "io/error_trap.hpp"
#include "io/jpeg2000.hpp"
#include "io/jpeg_codec.hpp"
#include "io/row_reader.hpp"
#include "io/tiff/handle.hpp"

namespace tilewise::tiff {
namespace {

// Larger strips are decoded row by row.
constexpr Index kLargestWholeStrip = 4 * kMiB;

Index stored_bytes(const Page::Format& format, Index pixels) {
  return pixels * format.channels * format.type.bytes;
}

// What a codec allocates for itself, to decode a chunk of this many bytes.
Index codec_bytes(const Page::Format& format, Index chunk_bytes) {
  constexpr Index kState = 512 * kKiB;
  constexpr Index kLargestWindow = 64 * kMiB;  // Of zstd and LZMA, at their highest usual settings.
  if (format.is_jpeg2000()) return jpeg2000_working_bytes(chunk_bytes / format.type.bytes);
  switch (format.compression) {
    case COMPRESSION_ZSTD:
    case COMPRESSION_LZMA: return kState + std::min(chunk_bytes, kLargestWindow);
    case COMPRESSION_WEBP:
    case COMPRESSION_LERC: return kState + 3 * chunk_bytes;
    default: return kState;
  }
}

class PageArray final : public Array {
 public:
  PageArray(std::shared_ptr<const Document> shared, std::vector<const Page*> pages, ArrayInfo info)
      : Array(std::move(info)), document(std::move(shared)), planes(std::move(pages)) {}

  Order order() const override { return format().tiled ? Order::any : Order::rows; }
  std::unique_ptr<Reader> open(Job& job, const Access& access) const override;

  const Page::Format& format() const { return planes.front()->format; }
  const File& file() const { return *document->file; }
  Pixel background() const { return make_pixel(info().dtype, info().channels, info().background); }

  // Turns libtiff's samples into the array's.
  void convert(const std::byte* stored, std::byte* to, Index pixels) const {
    convert_samples(format().type, stored, to, size_of(info().dtype), pixels * info().channels,
                    file().name());
  }

  // Fails, or warns if damage is to be skipped.
  void report_damage(Job& job, const Box& chunk, const Error& error) const {
    if (error.kind() != Fault::input || dynamic_cast<const ValueTooLarge*>(&error) != nullptr)
      throw error;
    const std::string what =
        text("{}: the {} at x {}, y {}{} is damaged ({})", file().name(),
             format().tiled ? "tile" : "strip", chunk[kX].begin, chunk[kY].begin,
             planes.size() > 1 ? text(", z {}", chunk[kZ].begin) : "", error.what());
    if (!document->skip_damaged) {
      fail(Fault::input, "{}; pass --skip-damaged to fill it with the background", what);
    }
    job.warn(what + ", and was filled with the background");
  }

  const std::shared_ptr<const Document> document;
  const std::vector<const Page*> planes;
};

// Decodes whole chunks, in parallel. JPEG and JPEG 2000 go straight to their libraries.
class ChunkReader final : public TiledReader {
 public:
  ChunkReader(Job& job, const PageArray& array, const Box& region)
      : TiledReader(job, array, array.format().chunk, region),
        job_(job),
        array_(array),
        format_(array.format()),
        file_bytes_(array.file().size()),
        decoders_([this] {
          return Decoder{job_.budget().allocate(longest_), job_.budget().allocate(unconverted_)};
        }) {
    const Index chunk_bytes = stored_bytes(format_, volume(format_.chunk));
    // A length that no codec could need is damage, and must not set the budget.
    const Index plausible = std::min(4 * chunk_bytes + kMiB, file_bytes_);
    for (const Page* page : array.planes) {
      for (const Index length : page->lengths)
        longest_ = std::max(longest_, length <= plausible ? length : 0);
    }
    unconverted_ = format_.type.is_native() ? 0 : chunk_bytes;
    job.budget().claim(job.threads() * (longest_ + unconverted_));
    job.budget().reserve(job.threads() * codec_bytes(format_, chunk_bytes));
  }

 private:
  struct Decoder {
    Buffer compressed;
    Buffer unconverted;
    JpegDecoder jpeg;
    std::optional<Handle> tiff;
    const Page* tiff_page = nullptr;
  };

  void decode(const Point& position, const View& pixels) override {
    const Page& page = *array_.planes[position[kZ]];
    const Index chunk =
        position[kY] * ceil_div(format_.extent[kX], format_.chunk[kX]) + position[kX];
    try {
      if (page.lengths[chunk] > 0) return decode_chunk(page, chunk, pixels);
    } catch (const Error& error) {
      array_.report_damage(job_, pixels.box, error);
    }
    fill_pixels(pixels, array_.background());
  }

  void decode_chunk(const Page& page, Index chunk, const View& pixels) {
    if (page.offsets[chunk] + page.lengths[chunk] > file_bytes_ || page.lengths[chunk] > longest_) {
      fail(Fault::input, "its offset or its length is wrong");
    }
    const auto decoder = decoders_.borrow();
    const auto stream = bytes_at(decoder->compressed.data(), page.lengths[chunk]);
    array_.file().read(page.offsets[chunk], stream);

    const Extent needed = intersect(pixels.box, array_.info().box()).extent();
    const bool ycbcr = format_.photometric == PHOTOMETRIC_YCBCR;
    if (format_.compression == COMPRESSION_JPEG) {
      return decoder->jpeg.decode(page.jpeg_tables, stream, ycbcr, needed, pixels);
    }
    if (format_.is_jpeg2000()) {
      return decode_jpeg2000(
          stream,
          format_.compression == kAperioYCbCr || (ycbcr && format_.compression != kAperioRgb),
          needed, pixels);
    }

    if (decoder->tiff_page != &page) decoder->tiff = Handle::reading(array_.file(), page.directory);
    decoder->tiff_page = &page;
    const Index count = format_.tiled ? pixels.box.volume() : volume(needed);
    std::byte* stored = unconverted_ > 0 ? decoder->unconverted.data() : pixels.data;
    decoder->tiff->check(TIFFReadFromUserBuffer(decoder->tiff->get(), chunk, stream.data(),
                                                std::ssize(stream), stored,
                                                stored_bytes(format_, count)) != 0);
    if (unconverted_ > 0) array_.convert(stored, pixels.data, count);
  }

  Job& job_;
  const PageArray& array_;
  const Page::Format& format_;
  Index file_bytes_;
  Index longest_ = 0;  // Of the compressed chunks.
  Index unconverted_ = 0;
  Lender<Decoder> decoders_;
};

// Decodes large strips row by row. Unless the file is mapped, libtiff would first load a whole
// compressed strip, so it is mapped, and its pages are dropped as the rows go by.
class ScanlineReader final : public RowReader {
 public:
  ScanlineReader(Job& job, const PageArray& array)
      : RowReader(job, array.info()),
        job_(job),
        array_(array),
        format_(array.format()),
        row_bytes_(stored_bytes(format_, format_.extent[kX])) {
    constexpr Index kMappedAhead = 6 * kMiB;  // The kernel maps more than was touched.
    constexpr Index kCodecRows = 64;
    job.budget().claim(row_bytes_);
    job.budget().reserve(kDropEvery + kMappedAhead + kCodecRows * row_bytes_ +
                         codec_bytes(format_, format_.chunk[kY] * row_bytes_));
  }

  void start() override { stored_ = job_.budget().allocate(row_bytes_); }

 private:
  static constexpr Index kDropEvery = kMiB;

  Index restart_for(Index y) const override { return y - y % format_.chunk[kY]; }

  void decode_row(Index z, Index y, std::byte* row) override {
    const Page& page = *array_.planes[z];
    const View pixels = array_.info().view(row, Box::at({z, y, 0}, {1, 1, format_.extent[kX]}));
    if (y == restart_for(y)) blank_ = page.lengths[y / format_.chunk[kY]] == 0;
    try {
      if (!blank_) return decode_scanline(page, y, row);
    } catch (const Error& error) {
      array_.report_damage(job_, pixels.box, error);
      blank_ = true;
    }
    fill_pixels(pixels, array_.background());
  }

  void decode_scanline(const Page& page, Index y, std::byte* row) {
    if (page_ != &page) {
      tiff_ = Handle::reading(array_.file(), page.directory, true);
      page_ = &page;
      if (format_.compression == COMPRESSION_JPEG) {
        TIFFSetField(tiff_->get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      }
      tiff_->check(TIFFScanlineSize(tiff_->get()) == row_bytes_);
    }
    const bool native = format_.type.is_native();
    tiff_->check(TIFFReadScanline(tiff_->get(), native ? row : stored_.data(), y, 0) == 1);
    if (!native) array_.convert(stored_.data(), row, format_.extent[kX]);
    if (y % ceil_div(kDropEvery, row_bytes_) == 0) tiff_->drop_pages();
  }

  Job& job_;
  const PageArray& array_;
  const Page::Format& format_;
  Index row_bytes_;
  Buffer stored_;
  std::optional<Handle> tiff_;
  const Page* page_ = nullptr;
  bool blank_ = false;  // The rest of this strip is missing or damaged.
};

std::unique_ptr<Reader> PageArray::open(Job& job, const Access& access) const {
  for (const auto* list : {&document->pages.top_level, &document->pages.below_first}) {
    for (const Page& page : *list) job.budget().reserve(page.held_bytes());
  }
  warn_of_rounding(job, format().type, file().name());
  const bool large = stored_bytes(format(), volume(format().chunk)) > kLargestWholeStrip;
  if (large && !format().tiled && !format().is_jpeg2000()) {
    return std::make_unique<ScanlineReader>(job, *this);
  }
  return std::make_unique<ChunkReader>(job, *this, access.region);
}

}  // namespace

ArrayPtr page_array(std::shared_ptr<const Document> document, std::vector<const Page*> planes,
                    ArrayInfo info) {
  return std::make_shared<PageArray>(std::move(document), std::move(planes), std::move(info));
}

}  // namespace tilewise::tiff
