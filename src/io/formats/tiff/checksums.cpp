// libtiff stops decoding once it has a chunk's pixels, and so may never reach the stream's
// checksum. Deflate and zstd chunks are therefore decoded here, or else run to their end before
// libtiff decodes them.

#include "io/formats/tiff/checksums.hpp"

#include <libdeflate.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "io/decode_errors.hpp"
#include "io/formats/tiff/predictor.hpp"
#include "platform/shared_library.hpp"

namespace tilewise::tiff {
namespace {

constexpr Index kVerifyBlockBytes = 32 * kKiB;

bool is_deflate(int compression) {
  return compression == COMPRESSION_ADOBE_DEFLATE || compression == COMPRESSION_DEFLATE;
}

bool has_reversed_bits(const Handle& tiff) {
  return tiff.field<uint16_t>(TIFFTAG_FILLORDER) == FILLORDER_LSB2MSB;
}

// Decodes some of `in` into `out`, and advances both spans. Returns whether the stream has ended.
using StreamDecoder = std::function<bool(std::span<std::byte>& in, std::span<std::byte>& out)>;

StreamDecoder zlib_decoder() {
  const std::shared_ptr<z_stream> stream(new z_stream{}, [](z_stream* own) {
    inflateEnd(own);
    delete own;
  });
  if (inflateInit(stream.get()) != Z_OK) throw std::bad_alloc();
  return [stream](std::span<std::byte>& in, std::span<std::byte>& out) {
    stream->next_in = reinterpret_cast<Bytef*>(in.data());
    stream->avail_in = in.size();
    stream->next_out = reinterpret_cast<Bytef*>(out.data());
    stream->avail_out = out.size();
    const int result = inflate(stream.get(), Z_NO_FLUSH);
    if (result == Z_MEM_ERROR) throw std::bad_alloc();
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
      throw InputError("{}", stream->msg != nullptr ? stream->msg : "zlib rejects it");
    in = in.last(stream->avail_in);
    out = out.last(stream->avail_out);
    return result == Z_STREAM_END;
  };
}

StreamDecoder zstd_decoder() {
  const std::shared_ptr<ZSTD_DCtx> context = own_or_throw(ZSTD_createDCtx(), ZSTD_freeDCtx);
  return [context](std::span<std::byte>& in, std::span<std::byte>& out) {
    ZSTD_inBuffer from = {in.data(), in.size(), 0};
    ZSTD_outBuffer to = {out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context.get(), &to, &from);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (ZSTD_isError(result) != 0) throw InputError("{}", ZSTD_getErrorName(result));
    in = in.subspan(from.pos);
    out = out.subspan(to.pos);
    return result == 0;
  };
}

// liblzma comes with libtiff, and its headers do not. This is the part of its ABI that is used.
struct Lzma {
  struct Stream {
    const std::byte* next_in;
    size_t avail_in;
    uint64_t total_in;
    std::byte* next_out;
    size_t avail_out;
    std::array<uint64_t, 12> rest;
  };
  enum Result { kOk = 0, kStreamEnd = 1, kNoMemory = 5 };
  static constexpr int kRun = 0;

  SharedLibrary library{"liblzma.so.5"};
  int (*begin)(Stream*, uint64_t memory, uint32_t flags) = library["lzma_stream_decoder"];
  int (*code)(Stream*, int action) = library["lzma_code"];
  void (*end)(Stream*) = library["lzma_end"];
};

StreamDecoder lzma_decoder() {
  static const Lzma lzma;
  const std::shared_ptr<Lzma::Stream> stream(new Lzma::Stream{}, [](Lzma::Stream* own) {
    lzma.end(own);
    delete own;
  });
  if (lzma.begin(stream.get(), UINT64_MAX, 0) != Lzma::kOk) throw std::bad_alloc();
  return [stream](std::span<std::byte>& in, std::span<std::byte>& out) {
    stream->next_in = in.data();
    stream->avail_in = in.size();
    stream->next_out = out.data();
    stream->avail_out = out.size();
    const int result = lzma.code(stream.get(), Lzma::kRun);
    if (result == Lzma::kNoMemory) throw std::bad_alloc();
    if (result != Lzma::kOk && result != Lzma::kStreamEnd) throw InputError("LZMA rejects it");
    in = in.last(stream->avail_in);
    out = out.last(stream->avail_out);
    return result == Lzma::kStreamEnd;
  };
}

StreamDecoder decoder_for(int compression) {
  if (is_deflate(compression)) return zlib_decoder();
  if (compression == COMPRESSION_ZSTD) return zstd_decoder();
  return compression == COMPRESSION_LZMA ? lzma_decoder() : StreamDecoder();
}

}  // namespace

void verify_chunk(const Job& job, const Page& page, const Handle& tiff, Index chunk) {
  const StreamDecoder decode = decoder_for(page.format.compression);
  if (!decode || page.lengths[chunk] == 0) return;
  std::vector<std::byte> packed(kVerifyBlockBytes);
  std::vector<std::byte> plain(kVerifyBlockBytes);
  Interval unread = {page.offsets[chunk], page.offsets[chunk] + page.lengths[chunk]};
  for (std::span<std::byte> in;; job.check_cancelled()) {
    if (in.empty()) {
      in = std::span(packed).first(std::min(unread.size(), kVerifyBlockBytes));
      in = in.first(page.file->read_some(unread.begin, in));
      unread.begin += std::ssize(in);
      if (has_reversed_bits(tiff))
        TIFFReverseBits(reinterpret_cast<uint8_t*>(in.data()), std::ssize(in));
    }
    const bool had_input = !in.empty();
    std::span<std::byte> out = plain;
    if (decode(in, out)) return;
    if (!had_input && out.size() == plain.size()) throw InputError("it ends too soon");
  }
}

Index min_stream_buffer(const Page::Format& format) {
  return is_float(format.type.stored) ? format.row_bytes() : 0;
}

bool CheckedDecoder::decode(const Page::Format& format, const Handle& tiff,
                            std::span<std::byte> stream, std::span<std::byte> to) {
  if ((!is_deflate(format.compression) && format.compression != COMPRESSION_ZSTD) ||
      has_reversed_bits(tiff))
    return false;
  const int kind = tiff.field<uint16_t>(TIFFTAG_PREDICTOR, PREDICTOR_NONE);
  const bool has_whole_bytes = format.bits == 8 * format.type.bytes();
  const bool is_usual = kind == PREDICTOR_NONE ? has_whole_bytes || format.bits < 8
                        : kind == PREDICTOR_HORIZONTAL
                            ? has_whole_bytes
                            : kind == PREDICTOR_FLOATINGPOINT && is_float(format.type.stored);
  if (!is_usual || !decompress(format.compression, stream, to)) return false;
  const Predictor predictor = {kind, format.type.bytes(), format.samples_in_chunk(),
                               format.row_bytes(), TIFFIsByteSwapped(tiff.get()) != 0};
  for (Index at = 0; at < std::ssize(to); at += predictor.row_bytes)
    predictor.undo(&to[at], stream.data());
  return true;
}

bool CheckedDecoder::decompress(int compression, std::span<const std::byte> stream,
                                std::span<std::byte> to) {
  if (is_deflate(compression)) {
    if (!context_)
      context_ = own_or_throw(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    return libdeflate_zlib_decompress(static_cast<libdeflate_decompressor*>(context_.get()),
                                      stream.data(), stream.size(), to.data(), to.size(),
                                      nullptr) == LIBDEFLATE_SUCCESS;
  }
  if (!context_) context_ = own_or_throw(ZSTD_createDCtx(), ZSTD_freeDCtx);
  return ZSTD_decompressDCtx(static_cast<ZSTD_DCtx*>(context_.get()), to.data(), to.size(),
                             stream.data(), stream.size()) == to.size();
}

}  // namespace tilewise::tiff
