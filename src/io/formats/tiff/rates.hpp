#pragma once

#include <tiff.h>

#include "cost/work.hpp"

// What each of TIFF's compressions costs.

namespace tilewise::tiff {

inline WorkKind decoding_rate(int compression) {
  constexpr std::array kJpeg2000 = {33003, 33005, COMPRESSION_JP2000};  // The first are Aperio's.
  if (std::ranges::count(kJpeg2000, compression) > 0) return WorkKind::decode_jpeg2000;
  switch (compression) {
    case COMPRESSION_NONE: return WorkKind::read;
    case COMPRESSION_JPEG: return WorkKind::decode_jpeg;
    case COMPRESSION_ZSTD: return WorkKind::unzstd;
    case COMPRESSION_DEFLATE:
    case COMPRESSION_ADOBE_DEFLATE: return WorkKind::inflate;
    default: return WorkKind::decode_png;
  }
}

inline WorkKind encoding_rate(int compression) {
  switch (compression) {
    case COMPRESSION_NONE: return WorkKind::sync;
    case COMPRESSION_JPEG: return WorkKind::encode_jpeg;
    case COMPRESSION_ZSTD: return WorkKind::zstd;
    case COMPRESSION_LZW: return WorkKind::lzw;
    default: return WorkKind::deflate;
  }
}

}  // namespace tilewise::tiff
