#pragma once

#include <cmath>

#include "base/bytes.hpp"
#include "image_ops/warp.hpp"

namespace tilewise::cpu {

inline constexpr Index kRowsAhead = 3;

/// Prefetches one row of a tile. Such rows are too short for the hardware prefetcher.
inline void prefetch_bytes(const std::byte* first, Index bytes) {
  for (Index at = 0; at < bytes + kCacheLine; at += kCacheLine) __builtin_prefetch(first + at);
}

/// Prefetches the pixels a few rows below a run of `count`.
inline void prefetch_below(const View& view, const Point& start, Index count) {
  if (const Index y = start[kY] + kRowsAhead; y < view.box[kY].end)
    prefetch_bytes(view.at(start[kZ], y, start[kX]), count * view.pixel_bytes());
}

/// Prefetches for a warp that goes down its output in narrow columns. That moves diagonally through
/// the source and across the output's rows, and the hardware prefetcher predicts neither.
class Prefetcher {
 public:
  Prefetcher(const Warp& warp, const View& source, const View& out)
      : to_source_(bytes_ahead(warp, source)),
        to_out_(kRowsAhead * out.stride[kY]),
        pixel_bytes_(out.pixel_bytes()),
        every_(pixel_bytes_ <= 4   ? 8
               : pixel_bytes_ <= 8 ? 4
                                   : 2) {}

  /// For row y, whose pixels are read at `offsets` from `source` and written at `out`. A cache line
  /// serves several pixels, so only every few are prefetched, and different ones in each row.
  void prefetch(Index y, const std::byte* source, std::span<const int32_t> offsets,
                const std::byte* out) const {
    for (Index i = y * 3 & (every_ - 1); i < std::ssize(offsets); i += every_)
      __builtin_prefetch(source + to_source_ + offsets[i]);
    prefetch_bytes(out + to_out_, std::ssize(offsets) * pixel_bytes_);
  }

 private:
  static constexpr double kSourceRows = 14;

  static Index bytes_ahead(const Warp& warp, const View& source) {
    constexpr double kFarthest = 1024;
    Index bytes = 0;
    for (const int a : kAxes) {
      const double pixels = kSourceRows * warp.to_source.rows[a][kY];
      bytes += std::lround(std::clamp(pixels, -kFarthest, kFarthest)) * source.stride[a];
    }
    return bytes;
  }

  Index to_source_;
  Index to_out_;
  Index pixel_bytes_;
  Index every_;
};

}  // namespace tilewise::cpu
