#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "memory/budget.hpp"
#include "platform/file.hpp"

// Vendors' tags break TIFF's rules of type and count, and point to other parts of the file, so
// libtiff drops or misreads them. These classes read them as they are.

namespace tilewise::tiff {

// The vendors' tags that identify a vendor's format, and that its reader needs.
inline constexpr int kMdFileTag = 33445;
inline constexpr int kOlympusSis = 33560;
inline constexpr int kUic1 = 33628;
inline constexpr int kZeissSem = 34118;
inline constexpr int kFluoViewHeader = 34361;
inline constexpr int kLsmInfo = 34412;
inline constexpr int kFeiSfeg = 34680;
inline constexpr int kFeiHelios = 34682;
inline constexpr int kNihHeader = 43314;
inline constexpr int kArgosXml = 65000;

/// A binary structure from a file. What lies past its end reads as 0, or as empty.
struct Block {
  /// Reads at most `kMaxBytes`.
  static Block read(const File& file, Index offset, Index length, bool is_big_endian = false);
  static constexpr Index kMaxBytes = 32 * kMiB;

  template <class T>
  T get(Index offset) const {
    T value{};
    const std::string_view part = view(offset, sizeof(T));
    const std::span<std::byte> target = bytes_at(&value, sizeof(T));
    if (part.size() == sizeof(T)) std::ranges::copy(std::as_bytes(std::span(part)), target.begin());
    if (is_big_endian) std::ranges::reverse(target);
    return value;
  }
  std::string_view view(Index offset, Index length) const;
  /// Returns the text up to its first NUL.
  std::string text(Index offset, Index length) const;

  std::string bytes;
  bool is_big_endian = false;
};

/// The first bytes of a TIFF or a BigTIFF, and the sizes that follow from them.
struct FileHeader {
  explicit FileHeader(const File& file);

  bool is_big_endian;
  Index offset_bytes;  ///< 4, or 8 in a BigTIFF.
  Index count_bytes;   ///< The size of the entry count that begins a directory.
  Index entry_bytes;
  Index first_directory;
};

/// The entries of one directory. A tag that is missing has no values.
class Tags {
 public:
  /// The directory at `offset`, or the first. The file must outlive it.
  explicit Tags(const File& file, Index offset = 0);

  const File& file() const { return file_; }
  bool is_big_endian() const { return is_big_endian_; }

  bool has(int tag) const { return entries_.contains(tag); }
  Index count(int tag) const { return has(tag) ? entries_.at(tag).count : 0; }
  /// Returns the file offset of the tag's values.
  Index offset(int tag) const { return has(tag) ? entries_.at(tag).offset : 0; }

  /// Returns `length` bytes at the tag's values, whatever count the tag declares.
  Block block(int tag, Index length) const;
  /// Returns the tag's first unsigned integer, or 0 if it has none.
  Index integer(int tag) const;
  /// Returns only the start of a long text.
  std::string text(int tag) const;

 private:
  struct Entry {
    Index width;  // The bytes of one value.
    Index count;
    Index offset;
  };

  const File& file_;
  bool is_big_endian_;
  std::map<int, Entry> entries_;
};

/// The text after `key`, up to the end of its line or field.
std::string_view value_after(std::string_view description, std::string_view key);
/// The number that begins that text, which may have a comma for its decimal point.
double number_after(std::string_view description, std::string_view key, double otherwise);

}  // namespace tilewise::tiff
