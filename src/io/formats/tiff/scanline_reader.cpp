// Unless the file is mapped, libtiff would first load a whole compressed strip. So it is mapped,
// and its pages are dropped as the rows go by.

#include "io/formats/tiff/checksums.hpp"
#include "io/formats/tiff/unpacker.hpp"
#include "io/read/row_reader.hpp"

namespace tilewise::tiff {
namespace {

constexpr Index kDropEvery = kMiB;
constexpr Index kMappedAhead = 6 * kMiB;  // The kernel maps more than was touched.
constexpr Index kCodecRows = 64;

class ScanlineReader final : public RowReader {
 public:
  ScanlineReader(Job& job, const ArrayInfo& info, const ReadRequest& reading)
      : RowReader(job, info, decoding_work_kind(reading.stack->format().compression)),
        reading_(reading),
        format_(reading.stack->format()),
        unpacker_(*reading.stack),
        streams_(reading.sample_planes.size()) {
    const Index rows = format_.compression == COMPRESSION_JPEG ? kCodecRows : 2;
    job.budget().claim(format_.row_bytes() + unpacker_.scratch_bytes());
    job.budget().reserve(kDropEvery + kMappedAhead +
                         std::ssize(streams_) *
                             (rows * format_.row_bytes() + codec_bytes(format_)));
  }

  void start() override {
    stored_ = job_.budget().allocate(format_.row_bytes());
    scratch_ = job_.budget().allocate(unpacker_.scratch_bytes());
  }

 private:
  // The decoding position of one sample plane in its strip.
  struct Stream {
    std::optional<Handle> tiff;
    const Page* page = nullptr;
    bool blank = false;  // The rest of this strip is missing or damaged.
  };

  Index restart_for(Index y) const override { return y - y % format_.chunk[kY]; }

  void decode_row(Index z, Index y, std::byte* row) override {
    const View pixels = info_.view(row, Box::at({z, y, 0}, {1, 1, format_.extent[kX]}));
    for (size_t i = 0; i < streams_.size(); ++i) {
      const SamplePlane& plane = reading_.sample_planes[i];
      const Page* page = reading_.page(z, plane);
      Stream& stream = streams_[i];
      if (y == restart_for(y)) {
        stream.blank =
            page == nullptr ||
            page->lengths[page->chunk_index(plane.sample, y / format_.chunk[kY], 0)] == 0;
      }
      try {
        if (!stream.blank && page != nullptr) decode_plane(*page, plane, stream, pixels);
      } catch (const Error& error) {
        reading_.corruption.report(job_, pixels.box, info_.rank, error);
        stream.blank = true;
      }
      if (stream.blank) fill_sample_plane(info_, plane, pixels);
    }
  }

  void decode_plane(const Page& page, const SamplePlane& plane, Stream& stream, const View& out) {
    if (stream.page != &page) {
      stream.tiff = page.open(true);
      stream.tiff->check(TIFFScanlineSize(stream.tiff->get()) == format_.row_bytes());
      stream.page = &page;
    }
    const Index y = out.box[kY].begin;
    // No row is handed on before its strip's checksum is known to be right.
    if (y == restart_for(y))
      verify_chunk(job_, page, *stream.tiff,
                   page.chunk_index(plane.sample, y / format_.chunk[kY], 0));
    const bool direct = unpacker_.is_identity(plane, out);
    std::byte* to = direct ? out.data : stored_.data();
    stream.tiff->check(TIFFReadScanline(stream.tiff->get(), to, y, plane.sample) == 1);
    if (!direct) unpacker_.unpack(page, plane, to, out, scratch_.data());
    if (streams_.size() > 1 || y % ceil_div(kDropEvery, format_.row_bytes()) == 0)
      stream.tiff->drop_pages();
  }

  const ReadRequest& reading_;
  const Page::Format& format_;
  Unpacker unpacker_;
  std::vector<Stream> streams_;
  Buffer stored_;
  Buffer scratch_;
};

}  // namespace

std::unique_ptr<Reader> open_scanlines(Job& job, const ArrayInfo& info,
                                       const ReadRequest& reading) {
  return std::make_unique<ScanlineReader>(job, info, reading);
}

}  // namespace tilewise::tiff
