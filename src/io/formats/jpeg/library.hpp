#pragma once

#include <cstdio>

// These need FILE, and must come in this order.
#include <jpeglib.h>
//
#include <jerror.h>

#include "array/view.hpp"
#include "io/codecs/error_trap.hpp"
#include "platform/pages.hpp"

// What the decoder and the encoder need to talk to libjpeg.

namespace tilewise {

inline constexpr Index kJpegBufferBytes = 64 * kKiB;
inline constexpr std::array kPerMetre = {0.0, 1 / 0.0254, 100.0};  ///< By JFIF's unit of density.

struct JpegErrors {
  jpeg_error_mgr manager{};  // First, so that a pointer to it also points to this struct.
  ErrorTrap* trap;

  explicit JpegErrors(ErrorTrap& target) : trap(&target) {
    jpeg_std_error(&manager);
    manager.error_exit = escape;
    manager.emit_message = [](j_common_ptr codec, int level) {
      if (level < 0 && corrupts_pixels(codec->err->msg_code)) escape(codec);
    };
  }

  static bool corrupts_pixels(int warning) {
    return warning != JWRN_EXTRANEOUS_DATA && warning != JWRN_JFIF_MAJOR &&
           warning != JWRN_ADOBE_XFORM && warning != JWRN_BOGUS_ICC &&
           warning != JWRN_NOT_SEQUENTIAL;
  }

  [[noreturn]] static void escape(j_common_ptr codec) {
    char message[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, message);
    ErrorTrap& own = *reinterpret_cast<JpegErrors*>(codec->err)->trap;
    if (codec->err->msg_code == JERR_OUT_OF_MEMORY) own.set_out_of_memory();
    own.escape(message);
  }
};

/// Pointers to the next rows of a view, from row `first` of its box.
struct JpegRows {
  static constexpr Index kRowsAtOnce = 16;

  JpegRows(const View& view, Index first)
      : count(std::min(kRowsAtOnce, view.box[kY].size() - first)) {
    for (Index i = 0; i < count; ++i) {
      pointers[i] = reinterpret_cast<JSAMPROW>(view.data + (first + i) * view.stride[kY]);
    }
  }
  JSAMPROW pointers[kRowsAtOnce]{};
  Index count;
};

/// tilewise's own metadata (see record.hpp) is in this segment, which editors do not copy.
inline constexpr int kRecordMarker = JPEG_APP0 + 15;

}  // namespace tilewise
