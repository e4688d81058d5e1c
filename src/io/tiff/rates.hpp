#pragma once

#include <tiff.h>

#include "core/effort.hpp"

// What each of TIFF's compressions costs.

namespace tilewise::tiff {

inline Rate decoding_rate(int compression) {
  constexpr std::array kJpeg2000 = {33003, 33005, COMPRESSION_JP2000};  // The first are Aperio's.
  if (std::ranges::count(kJpeg2000, compression) > 0) return Rate::decode_jpeg2000;
  switch (compression) {
    case COMPRESSION_NONE: return Rate::read;
    case COMPRESSION_JPEG: return Rate::decode_jpeg;
    case COMPRESSION_ZSTD: return Rate::unzstd;
    case COMPRESSION_DEFLATE:
    case COMPRESSION_ADOBE_DEFLATE: return Rate::inflate;
    default: return Rate::decode_png;
  }
}

inline Rate encoding_rate(int compression) {
  switch (compression) {
    case COMPRESSION_NONE: return Rate::sync;
    case COMPRESSION_JPEG: return Rate::encode_jpeg;
    case COMPRESSION_ZSTD: return Rate::zstd;
    case COMPRESSION_LZW: return Rate::lzw;
    default: return Rate::deflate;
  }
}

}  // namespace tilewise::tiff
