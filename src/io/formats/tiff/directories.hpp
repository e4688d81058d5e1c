#pragma once

#include "io/formats/tiff/page.hpp"

namespace tilewise::tiff {

/// The linked list of a TIFF's directories (IFDs). Only those that are asked for are read. Copies
/// are cheap, and inherit the remaining limit on the bytes read.
class Directories {
 public:
  explicit Directories(SharedFile file);

  const SharedFile& file() const { return file_; }
  /// Whether a directory's offset points outside the file.
  bool is_broken() const { return broken_; }
  /// Returns the number of directories. Throws ErrorKind::input if `is_broken`.
  Index size() const;

  bool has(Index number) const { return number >= 0 && number < std::ssize(*offsets_); }

  /// These throw ErrorKind::input if there is no such directory.
  Index offset(Index number) const;
  PagePtr page(Index number);
  PagePtr page_at(Index offset);

 private:
  SharedFile file_;
  std::shared_ptr<std::vector<Index>> offsets_ = std::make_shared<std::vector<Index>>();
  bool broken_ = false;
  // Limits the memory of the pages read, as many directories can point to the same large table.
  Index bytes_left_;
};

}  // namespace tilewise::tiff
