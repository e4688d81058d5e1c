#pragma once

#include <bit>
#include <cstring>

#include "array/array_info.hpp"
#include "base/grid.hpp"

// Masks and labels are stored run-length encoded, tile by tile.

namespace tilewise::objects {

/// A pixel's place relative to a tile's origin, packed so that it sorts in raster order. Packing is
/// linear, and has room for the neighbouring tiles.
using Packed = std::int32_t;
inline constexpr Index kPitch = 1024;

constexpr Packed pack(const Point& point) {
  return static_cast<Packed>((point[kZ] * kPitch + point[kY]) * kPitch + point[kX]);
}

/// Returns the pixel in the whole image. It must lie in the tile.
constexpr Point unpack(Packed packed, const Point& origin) {
  const auto bits = static_cast<std::uint32_t>(packed);
  return {origin[kZ] + bits / (kPitch * kPitch), origin[kY] + bits / kPitch % kPitch,
          origin[kX] + bits % kPitch};
}

/// Consecutive pixels of one row of a tile.
struct Run {
  Packed begin;
  std::uint16_t length;
  std::uint16_t item;  ///< An index into a list that goes with the tile.

  Packed end() const { return begin + length; }
};

/// A tile has no more pixels than `Run::item` can count.
inline constexpr Index kMostTilePixels = 65536;

/// The tiles of an image, numbered in raster order.
class Tiling {
 public:
  Tiling(const Extent& image, int rank, Index most_pixels = kMostTilePixels)
      : image_(Box::of(image)),
        rank_(rank),
        tile_(shrink_to(rank == 3 ? Extent{16, 32, 128} : Extent{1, 256, 256}, most_pixels)),
        grid_(image_, tile_) {}

  const Box& image() const { return image_; }
  int rank() const { return rank_; }
  int first_axis() const { return kX + 1 - rank_; }
  const Extent& tile() const { return tile_; }
  /// Returns the pixels of the largest tile.
  Index tile_pixels() const { return grid_[0].volume(); }
  Index size() const { return grid_.size(); }
  Extent counts() const { return grid_.counts(); }
  Box operator[](Index number) const { return grid_[number]; }

  /// Calls `visit(number)` for each tile that a box touches.
  template <class Visit>
  void for_each_in(const Box& box, Visit visit) const {
    const Grid touched(intersect(box, image_), tile_);
    for (Index i = 0; i < touched.size(); ++i) visit(raster_index(touched.row_major(i), counts()));
  }

  /// Returns a box that is wider by `margin` along each of the image's axes.
  Box grown(Box box, const Extent& margin) const {
    for (int a = first_axis(); a <= kX; ++a)
      box[a] = {box[a].begin - margin[a], box[a].end + margin[a]};
    return box;
  }
  Box grown(const Box& box, Index margin) const { return grown(box, {margin, margin, margin}); }

  static constexpr Index raster_index(const Point& point, const Extent& extent) {
    return (point[kZ] * extent[kY] + point[kY]) * extent[kX] + point[kX];
  }

 private:
  Box image_;
  int rank_;
  Extent tile_;
  Grid grid_;
};

/// Calls `visit(run, first, length, skipped)` with the part of each of a tile's runs that lies in a
/// box. `skipped` is the number of the runs' pixels that precede that part.
template <class Visit>
void for_each_run_in(std::span<const Run> runs, const Point& origin, const Box& box, Visit visit) {
  Index before = 0;
  for (const Run& run : runs) {
    const auto [z, y, x] = unpack(run.begin, origin);
    const Interval inside = intersect({x, x + run.length}, box[kX]);
    if (box[kZ].contains(z) && box[kY].contains(y) && !inside.empty())
      visit(run, Point{z, y, inside.begin}, inside.size(), before + inside.begin - x);
    before += run.length;
  }
}

/// Calls `visit(x, length, value)` for each run of equal values other than 0 in a row of a tile.
template <class T, class Visit>
void encode_row(const T* row, Index width, Visit visit) {
  constexpr Index kWord = sizeof(std::uint64_t);
  if (width < 1) return;
  // The comparisons vectorise, and their flags are then searched a word at a time.
  std::array<std::uint8_t, kPitch / 4 + kWord> differs;
  for (Index x = 0; x + 1 < width; ++x) differs[x] = row[x] != row[x + 1] ? 1 : 0;
  std::memset(&differs[width - 1], 0, kWord);
  differs[width - 1] = 1;
  for (Index first = 0, begin = 0; first < width; first += kWord) {
    std::uint64_t flags = 0;
    std::memcpy(&flags, &differs[first], kWord);
    for (; flags != 0; flags &= flags - 1) {
      const Index end = first + std::countr_zero(flags) / kWord + 1;
      if (row[begin] != 0) visit(begin, end - begin, row[begin]);
      begin = end;
    }
  }
}

/// A dense array over a box, in memory that it does not own.
template <class T>
struct Dense {
  Index index_of(const Point& point) const {
    return Tiling::raster_index(
        {point[kZ] - box[kZ].begin, point[kY] - box[kY].begin, point[kX] - box[kX].begin},
        box.extent());
  }
  Point point_of(Index index) const {
    const auto [depth, height, width] = box.extent();
    return {box[kZ].begin + index / width / height, box[kY].begin + index / width % height,
            box[kX].begin + index % width};
  }
  /// Returns the distance between neighbours along an axis, in elements.
  Index stride(int axis) const {
    return axis == kX ? 1 : box[kX].size() * (axis == kY ? 1 : box[kY].size());
  }
  T* at(const Point& point) const { return data + index_of(point); }
  T& operator[](Index index) const { return data[index]; }
  std::span<T> all() const { return {data, static_cast<size_t>(box.volume())}; }

  T* data = nullptr;
  Box box;
};

}  // namespace tilewise::objects
