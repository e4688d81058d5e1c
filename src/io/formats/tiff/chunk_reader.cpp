// JPEG, JPEG 2000, and the usual deflate and zstd chunks go straight to their libraries, and
// uncompressed chunks to none.

#include <cstring>

#include "io/codecs/codecs.hpp"
#include "io/formats/jpeg/codec.hpp"
#include "io/formats/tiff/checksums.hpp"
#include "io/formats/tiff/unpacker.hpp"
#include "pipeline/tiled_reader.hpp"
#include "threads/object_pool.hpp"

namespace tilewise::tiff {
namespace {

// The buffers and codec state of one thread.
struct Decoder {
  Buffer compressed;
  Buffer decoded;
  Buffer scratch;
  JpegDecoder jpeg;
  CheckedDecoder checked;
  std::optional<Handle> tiff;
  const Page* tiff_page = nullptr;

  const Handle& at(const Page& page) {
    if (tiff_page != &page) tiff = page.open();
    tiff_page = &page;
    return *tiff;
  }
};

void decode_to_rgba(const Handle& tiff, const Box& box, Index stride, std::byte* to) {
  TIFFRGBAImage image{};
  std::array<char, 1024> reason{};
  const int begun = TIFFRGBAImageBegin(&image, tiff.get(), 1, reason.data());
  tiff.check(true);
  if (begun == 0) throw_library_error(reason.data());
  image.req_orientation = image.orientation;
  image.row_offset = static_cast<int>(box[kY].begin);
  image.col_offset = static_cast<int>(box[kX].begin);
  auto* pixels = reinterpret_cast<uint32_t*>(to);
  const Index width = box[kX].size();
  const int done = TIFFRGBAImageGet(&image, pixels, width, box[kY].size());
  TIFFRGBAImageEnd(&image);

  tiff.check(done != 0);
  for (Index y = box[kY].size() - 1; y > 0; --y)
    std::memmove(to + y * stride, pixels + y * width, width * sizeof(uint32_t));
}

class ChunkReader final : public TiledReader {
 public:
  ChunkReader(Job& job, const Array& array, const ReadRequest& reading, const Access& access)
      : TiledReader(job, array, access, decoding_work_kind(reading.stack->format().compression)),
        job_(job),
        info_(array.info()),
        reading_(reading),
        format_(reading.stack->format()),
        unpacker_(*reading.stack),
        decoded_bytes_(array.tile().value()[kY] * format_.row_bytes()),
        longest_(longest_stream()),
        decoders_([this] {
          Budget& budget = job_.budget();
          return Decoder{budget.allocate(longest_), budget.allocate(decoded_bytes_),
                         budget.allocate(unpacker_.scratch_bytes())};
        }) {
    job.budget().claim(job.threads() * (longest_ + decoded_bytes_ + unpacker_.scratch_bytes()));
    job.budget().reserve(job.threads() * codec_bytes(format_));
  }

 private:
  Index longest_stream() const {
    if (format_.decoding == Decoding::none) return 0;
    // A length that no codec could need is damage, and must not set the budget.
    const Index plausible = 4 * decoded_bytes_ + kMiB;
    Index longest = min_stream_buffer(format_);
    for (const PagePtr& page : reading_.stack->pages) {
      for (const Index length : page ? std::span(page->lengths) : std::span<const Index>())
        longest = std::max(longest, length <= plausible ? length : 0);
    }
    return longest;
  }

  void decode(const Point& position, const View& pixels) override {
    const auto decoder = decoders_.acquire();
    for (const SamplePlane& plane : reading_.sample_planes) {
      try {
        const Page* page = reading_.page(position[kZ], plane);
        if (page != nullptr && decode_plane(*page, plane, pixels, *decoder)) continue;
      } catch (const Error& error) {
        reading_.corruption.report(job_, pixels.box, info_.rank, error);
      }
      fill_sample_plane(info_, plane, pixels);
    }
  }

  // Returns whether the chunk was ever written.
  bool decode_plane(const Page& page, const SamplePlane& plane, const View& pixels,
                    Decoder& decoder) {
    const View inside = pixels.crop(info_.box());
    const bool takes_stride =
        format_.decoding == Decoding::jpeg || format_.decoding == Decoding::jpeg2000;
    const bool direct = unpacker_.is_identity(plane, pixels) &&
                        (takes_stride || pixels.stride[kY] == pixels.row_bytes());
    View target = pixels;
    if (!direct) {
      target = View::dense(decoder.decoded.data(), format_.type.dtype(), format_.samples_in_chunk(),
                           pixels.box);
    }
    if (format_.decoding == Decoding::none && !format_.tiled) {
      return read_strips(page, plane, inside, direct ? nullptr : &decoder);
    }
    const Index chunk = page.chunk_index(plane.sample, pixels.box[kY].begin / format_.chunk[kY],
                                         pixels.box[kX].begin / format_.chunk[kX]);
    if (page.lengths[chunk] == 0) return false;
    decode_chunk(page, chunk, inside.box, target, decoder);
    if (!direct) unpacker_.unpack(page, plane, target.data, inside, decoder.scratch.data());
    return true;
  }

  // Without a decoder, the rows go straight into the view.
  bool read_strips(const Page& page, const SamplePlane& plane, const View& out,
                   Decoder* decoder) const {
    const Index height = format_.chunk[kY];
    const Index row = format_.row_bytes();
    const auto strip_of = [&](Index y) { return page.chunk_index(plane.sample, y / height, 0); };
    const auto offset_of = [&](Index y) { return page.offsets[strip_of(y)] + y % height * row; };
    for (Interval rows = {0, out.box[kY].begin}; rows.end < out.box[kY].end;) {
      rows.begin = rows.end;
      const bool written = page.lengths[strip_of(rows.begin)] > 0;
      do {  // Strips that follow each other in the file are one read.
        rows.end = std::min(round_up(rows.end + 1, height), out.box[kY].end);
        if (written && page.lengths[strip_of(rows.end - 1)] < ((rows.end - 1) % height + 1) * row)
          throw InputError("it is too short");
      } while (written && rows.end < out.box[kY].end && page.lengths[strip_of(rows.end)] > 0 &&
               offset_of(rows.end) == offset_of(rows.begin) + rows.size() * row);

      const View part = out.crop(out.box.with(kY, rows));
      std::byte* to = decoder != nullptr ? decoder->decoded.data() : part.data;
      if (written) fetch(page, offset_of(rows.begin), bytes_at(to, rows.size() * row));
      if (written && decoder != nullptr)
        unpacker_.unpack(page, plane, to, part, decoder->scratch.data());
      if (!written) fill_sample_plane(info_, plane, part);
    }
    return true;
  }

  void decode_chunk(const Page& page, Index chunk, const Box& needed, const View& to,
                    Decoder& decoder) const {
    if (format_.decoding == Decoding::none) {
      const Index bytes = needed[kY].size() * format_.row_bytes();
      if (page.lengths[chunk] < bytes) throw InputError("it is too short");
      return fetch(page, page.offsets[chunk], bytes_at(to.data, bytes));
    }
    if (page.lengths[chunk] > longest_) throw InputError("its length is wrong");
    if (format_.decoding == Decoding::libtiff_rgba) {
      // libtiff reads the chunks of all samples, if each has its own.
      const Index chunks_per_plane = page.chunk_index(1, 0, 0);
      for (Index own = chunk; own < std::ssize(page.offsets); own += chunks_per_plane)
        verify_chunk(job_, page, decoder.at(page), own);
      return decode_to_rgba(decoder.at(page), needed, format_.row_bytes(), to.data);
    }

    const auto stream = bytes_at(decoder.compressed.data(), page.lengths[chunk]);
    fetch(page, page.offsets[chunk], stream);
    const bool ycbcr = format_.photometric == PHOTOMETRIC_YCBCR && to.channels == 3;
    if (format_.decoding == Decoding::jpeg)
      return decoder.jpeg.decode(page.jpeg_tables, stream, ycbcr, needed.extent(), to);
    if (format_.decoding == Decoding::jpeg2000) {
      const int compression = format_.compression;
      return decode_jpeg2000(stream,
                             compression == kAperioYCbCr || (ycbcr && compression != kAperioRgb),
                             needed.extent(), to);
    }
    const Index rows = format_.tiled ? format_.chunk[kY] : needed[kY].size();
    const Handle& tiff = decoder.at(page);
    if (decoder.checked.decode(format_, tiff, stream,
                               bytes_at(to.data, rows * format_.row_bytes())))
      return;
    verify_chunk(job_, page, tiff, chunk);
    tiff.check(TIFFReadFromUserBuffer(tiff.get(), chunk, stream.data(), std::ssize(stream), to.data,
                                      rows * format_.row_bytes()) != 0);
  }

  static void fetch(const Page& page, Index offset, std::span<std::byte> bytes) {
    if (page.file->read_some(offset, bytes) < std::ssize(bytes))
      throw InputError("it lies past the end of the file");
  }

  Job& job_;
  const ArrayInfo& info_;
  const ReadRequest& reading_;
  const Page::Format& format_;
  Unpacker unpacker_;
  Index decoded_bytes_;
  Index longest_;  // The size of the largest compressed chunk.
  ObjectPool<Decoder> decoders_;
};

}  // namespace

std::unique_ptr<Reader> open_chunks(Job& job, const Array& array, const ReadRequest& reading,
                                    const Access& access) {
  return std::make_unique<ChunkReader>(job, array, reading, access);
}

}  // namespace tilewise::tiff
