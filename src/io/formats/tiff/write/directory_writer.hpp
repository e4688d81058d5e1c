#pragma once

#include <tiff.h>

#include <atomic>
#include <map>
#include <span>
#include <vector>

#include "platform/file.hpp"

namespace tilewise::tiff {

/// A little-endian TIFF that grows at its end. Threads may append in any order, which libtiff does
/// not allow.
class Appender {
 public:
  struct Span {
    Index offset = 0;
    Index length = 0;
  };

  /// The size limit of a TIFF that is not BigTIFF.
  static constexpr Index kMaxClassicBytes = UINT32_MAX;

  /// It appends to what the file holds.
  Appender(const File& file, bool big)
      : file_(file), big_(big), end_(std::max(file.size(), kHeaderBytes)) {}

  bool is_big() const { return big_; }
  Index offset_bytes() const { return big_ ? 8 : 4; }

  /// Thread-safe.
  Span append(std::span<const std::byte> bytes);
  /// Returns the offset, which is word-aligned.
  Index append_aligned(std::span<const std::byte> bytes);
  Index end() const { return end_; }

  /// Writes `directory` into the next-IFD pointer at `link`, or into the header if `link` is 0.
  void chain(Index link, Index directory) const;

 private:
  static constexpr Index kHeaderBytes = 16;

  const File& file_;
  bool big_;
  std::atomic<Index> end_;
};

/// Builds one directory (IFD). Values too large for an entry are written at once, and the entries
/// last.
class DirectoryWriter {
 public:
  explicit DirectoryWriter(Appender& file) : file_(file) {}

  void add(int tag, TIFFDataType type, Index count, std::span<const std::byte> values);
  void add_shorts(int tag, const std::vector<int>& values);
  void add_long(int tag, Index value);
  void add_text(int tag, std::string value);
  void add_rationals(int tag, const std::vector<double>& values);
  void add_doubles(int tag, const std::vector<double>& values);
  /// The values are as wide as the file's offsets.
  void add_offsets(int tag, std::span<const Index> values);

  /// Returns the directory's offset.
  Index write(Index next_directory);

 private:
  Appender& file_;
  std::map<int, std::vector<std::byte>> entries_;  // TIFF wants them sorted by tag.
};

}  // namespace tilewise::tiff
