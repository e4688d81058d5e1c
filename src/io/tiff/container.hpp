#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "core/file.hpp"
#include "io/tiff/encoding.hpp"

namespace tilewise::tiff {

/// The bytes of a pyramidal TIFF. Threads append tiles of any level in any order, which libtiff
/// does not allow, and the directories come last.
class Container {
 public:
  struct Span {
    Index offset = 0;
    Index length = 0;
  };

  /// Each level halves the one before, rounding up, until one tile holds it. The file is BigTIFF if
  /// it could pass 4 GiB.
  Container(const Encoding& encoding, const File& file, Budget& budget);

  int level_count() const { return static_cast<int>(levels_.size()); }
  const Extent& extent(int level) const { return levels_[level].extent; }
  /// The tiles along each axis.
  const Extent& counts(int level) const { return levels_[level].counts; }
  /// Bounds on the size of the finished file.
  Interval size_bounds() const;

  void start();
  // These two are thread-safe. Tiles may share a span.
  Span append(std::span<const std::byte> bytes);
  void assign(int level, const Point& tile, Span span);
  void finish();

 private:
  struct LevelTable {
    Extent extent;
    Extent counts;
    Index first_tile;
  };
  class Directory;

  void add_image_tags(Directory& directory, int level) const;
  void add_tile_tags(Directory& directory, int level);

  const Encoding& encoding_;
  const File& file_;
  Budget& budget_;
  std::vector<LevelTable> levels_;
  Index tile_count_ = 0;
  bool big_ = false;
  Buffer spans_;
  std::atomic<Index> end_ = 0;
};

}  // namespace tilewise::tiff
