#pragma once

#include <memory>
#include <span>
#include <string>

#include "array/view.hpp"
#include "cost/work.hpp"
#include "io/codecs/zstd_encoder.hpp"
#include "pipeline/job.hpp"
#include "platform/file.hpp"

struct libdeflate_compressor;
struct libdeflate_decompressor;
struct ZSTD_DCtx_s;

// Compression of plain bytes, as Zarr and HDF5 use it.

namespace tilewise {

enum class Codec { zlib, gzip, zstd, blosc, lz4, lzf, shuffle, crc32c, fletcher32 };

/// Returns text such as "shuffle + zlib", or "none".
std::string name_of(std::span<const Codec> codecs);

/// Whether any of the codecs does more than reorder bytes or add a checksum.
bool compresses(std::span<const Codec> codecs);
WorkKind decoding_work_kind(std::span<const Codec> codecs);
WorkKind encoding_work_kind(std::span<const Codec> codecs);

/// Returns an upper bound on the encoded size of a chunk of this many bytes.
Index encoded_bound(Index bytes);

/// Encodes and decodes chunks, for one thread at a time.
class ChunkCodec {
 public:
  /// Claims the memory of `count` ChunkCodecs from the budget.
  static void claim(Budget& budget, Index chunk_bytes, int count);
  ChunkCodec(Budget& budget, Index chunk_bytes, Index sample_bytes);

  /// Returns the buffer for the bytes to encode or decode. Throws ErrorKind::input if no chunk can
  /// be that long.
  std::span<std::byte> input(Index length);
  /// Undoes the codecs, last first. Throws ErrorKind::input unless that gives a whole chunk. The
  /// result is valid until the next call, as is that of `encode`.
  std::span<const std::byte> decode(std::span<const Codec> codecs);
  /// Supports zlib, gzip, blosc, shuffle and the checksums. All but shuffle add a checksum.
  std::span<const std::byte> encode(std::span<const Codec> codecs);

  /// Higher levels take several times as long, to save a few percent.
  static constexpr int kZlibLevel = 1;
  static constexpr int kBloscLevel = 1;

 private:
  std::span<std::byte> content() const { return bytes_at(current_.data(), length_); }
  Index decode_with(Codec codec, std::span<const std::byte> from, std::span<std::byte> to);
  Index encode_with(Codec codec, std::span<const std::byte> from, std::span<std::byte> to);
  void shuffle_blosc_blocks();

  Index chunk_bytes_;
  Index sample_bytes_;
  Buffer current_;
  Buffer spare_;
  Index length_ = 0;
  // Each is made when it is first needed.
  std::shared_ptr<libdeflate_decompressor> inflater_;
  std::shared_ptr<libdeflate_compressor> deflater_;
  std::shared_ptr<ZSTD_DCtx_s> zstd_decoder_;
  std::optional<ZstdEncoder> zstd_encoder_;
};

std::uint32_t crc32c_of(std::span<const std::byte> bytes, std::uint32_t so_far = 0);

/// Compresses a whole file into one gzip stream, on all of the job's threads.
using Gzip = std::function<void(const File& from, const File& to)>;

/// Claims its memory from the job, and returns the compressor.
Gzip plan_gzip(Job& job);

/// Decodes a JPEG 2000 tile into the top left of `out`. It must cover at least `needed` pixels.
/// With `ycbcr`, the colours become RGB. Bad data throws ErrorKind::input.
void decode_jpeg2000(std::span<const std::byte> stream, bool ycbcr, const Extent& needed,
                     const View& out);

/// Returns the bytes that OpenJPEG allocates to decode this many samples.
Index jpeg2000_working_bytes(Index samples);

}  // namespace tilewise
