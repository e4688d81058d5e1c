#pragma once

#include "io/formats/tiff/page.hpp"
#include "pipeline/job.hpp"

namespace tilewise::tiff {

/// Decodes a whole tile or strip only to verify its checksum. Throws ErrorKind::input if it is
/// damaged. It does nothing for a codec without checksums. `tiff` must be at the page's directory.
void verify_chunk(const Job& job, const Page& page, const Handle& tiff, Index chunk);

/// Decodes and verifies the usual deflate and zstd chunks in one pass. For one thread at a time.
class CheckedDecoder {
 public:
  /// Returns false, and leaves `stream` unchanged, unless the chunk is of that kind, is intact and
  /// fills `to` exactly. Otherwise `stream` is overwritten as scratch memory.
  bool decode(const Page::Format& format, const Handle& tiff, std::span<std::byte> stream,
              std::span<std::byte> to);

 private:
  bool decompress(int compression, std::span<const std::byte> stream, std::span<std::byte> to);

  std::shared_ptr<void> context_;
};

/// Returns the minimum size of the buffer that holds the `stream` of `CheckedDecoder::decode`.
Index min_stream_buffer(const Page::Format& format);

}  // namespace tilewise::tiff
