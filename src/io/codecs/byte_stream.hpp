#pragma once

#include <memory>
#include <vector>

#include "memory/budget.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// A file's bytes from the start on, inflated if it is gzipped.
class ByteStream {
 public:
  static constexpr Index kWorkingBytes = 256 * kKiB;

  /// The file must outlive the stream.
  explicit ByteStream(const File& file);
  /// Inflates the zlib stream that begins at `offset`.
  ByteStream(const File& file, Index offset);
  /// The copy continues from the same position.
  ByteStream(const ByteStream& other);
  ~ByteStream();

  bool is_gzipped() const { return inflater_ != nullptr; }
  Index position() const { return position_; }

  // The functions below throw ErrorKind::input on bad data.

  /// Returns the number of bytes read, which is short only at the end of the stream.
  Index read_some(std::span<std::byte> bytes);
  void read(std::span<std::byte> bytes);
  /// Skips at most a megabyte, so that the caller can be cancelled. Returns whether it reached
  /// `position`.
  bool skip_towards(Index position);
  /// Skips at most a megabyte. Returns whether that reached the end, and so has verified all
  /// checksums.
  bool skip_towards_end();

 private:
  struct Inflater;

  const File& file_;
  Index position_ = 0;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace tilewise
