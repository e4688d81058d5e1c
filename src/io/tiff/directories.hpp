#pragma once

#include "io/tiff/page.hpp"

namespace tilewise::tiff {

/// The chain of a file's directories. Only those that are asked for are read.
class Directories {
 public:
  explicit Directories(SharedFile file);

  const SharedFile& file() const { return file_; }
  /// Whether the chain leads out of the file.
  bool is_broken() const { return broken_; }
  /// Throws Fault::input if it is broken.
  Index size() const;

  /// These throw Fault::input if there is no such directory.
  PagePtr page(Index number);
  PagePtr page_at(Index offset);

 private:
  SharedFile file_;
  std::vector<Index> offsets_;
  bool broken_ = false;
  // Directories can share their tables, and would multiply them in memory.
  Index bytes_left_;
};

}  // namespace tilewise::tiff
