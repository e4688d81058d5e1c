#pragma once

#include <memory>
#include <span>

#include "array/array.hpp"
#include "platform/file.hpp"

// Wraps libjpeg-turbo. Bad data throws ErrorKind::input with the library's message, even where the
// library itself would only warn and carry on.

namespace tilewise {

class JpegDecoder {
 public:
  JpegDecoder();
  ~JpegDecoder();

  /// Decodes one tile or strip of a TIFF into the top left of `out`, which has its channels.
  /// `tables` may hold what the stream leaves out. `ycbcr` overrides what the stream says of its
  /// colours. The stream must cover at least `needed` pixels.
  void decode(std::span<const std::byte> tables, std::span<const std::byte> stream, bool ycbcr,
              const Extent& needed, const View& out);

  struct Header {
    ArrayInfo info;
    Index working_bytes = 0;  ///< What decoding will allocate.
    int orientation = 1;
    bool progressive = false;
    std::string record;  ///< The file's tilewise metadata (see record.hpp), if any.
  };
  /// Begins a JPEG file, which `read_row` then decodes from the top.
  Header read_header(const File& file);
  void read_row(std::byte* row);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class JpegEncoder {
 public:
  static constexpr int kDefaultQuality = 85;

  explicit JpegEncoder(int quality);
  ~JpegEncoder();

  /// Whether this quality uses 4:2:0 chroma subsampling.
  static bool subsamples(int quality);

  /// Encodes 1 or 3 channels of 8 bits into `out`, and returns the length.
  Index encode(const View& pixels, std::span<std::byte> out);

  /// Begins a JPEG file, whose rows then come from the top.
  void begin(const File& file, const ArrayInfo& info);
  void write_rows(const View& pixels);
  void end();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewise
