#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/box.hpp"
#include "base/dtype.hpp"

namespace tilewise {

/// Whose memory a pointer points into. Only a Device may touch `device` memory.
enum class MemorySpace { host, device };

/// The pixels of a box, somewhere in memory, addressed by their coordinates in the whole array. A
/// pixel's channels are adjacent. A view owns nothing, and its constness does not extend to the
/// pixels.
struct View {
  std::byte* data = nullptr;  ///< The pixel at the box's origin.
  DType dtype = DType::u8;
  int channels = 1;
  Box box;
  Extent stride{};  ///< In bytes.
  int batch = 1;
  Index batch_stride = 0;  ///< In bytes.
  MemorySpace space = MemorySpace::host;

  /// Returns a dense (contiguous) view: no gaps between pixels, rows, planes or batch samples.
  static View dense(void* data, DType dtype, int channels, const Box& box, int batch = 1);

  template <class T = std::byte>
  T* at(Index z, Index y, Index x) const {
    return reinterpret_cast<T*>(data + (z - box[kZ].begin) * stride[kZ] +
                                (y - box[kY].begin) * stride[kY] +
                                (x - box[kX].begin) * stride[kX]);
  }
  /// The first pixel of a row.
  template <class T = std::byte>
  T* row(Index z, Index y) const {
    return at<T>(z, y, box[kX].begin);
  }

  Index pixel_bytes() const { return channels * size_of(dtype); }
  Index width() const { return box[kX].size(); }
  Index row_bytes() const { return width() * pixel_bytes(); }
  bool has_dense_rows() const { return stride[kX] == pixel_bytes(); }

  /// The part of this view that lies in `part`.
  View crop(const Box& part) const;
  /// Returns the same pixels under other coordinates.
  View moved_to(const Point& origin) const;
  /// One sample of the batch.
  View sample(int n) const;
  View sample_range(Interval samples) const;
  View channel_range(int first, int count) const;
};

/// The bytes of one pixel.
using Pixel = std::vector<std::byte>;

/// A pixel from one value per channel, one value for all channels, or none for zero.
Pixel make_pixel(DType dtype, int channels, std::span<const double> values);

// The functions below work on host memory.

/// Copies the pixels that both views cover. The types and channel counts must be equal.
void copy_pixels(const View& from, const View& to);
/// As `copy_pixels`, but to the nearest values of another type.
void convert_pixels(const View& from, const View& to);
/// Whether all pixels have the same bits. Rows must be contiguous.
bool is_constant(const View& view);

void fill_pixels(const View& view, std::span<const std::byte> pixel);
void zero_pixels(const View& view);

/// Returns a view of the same memory and box, with a negative stride along the axis.
View mirrored_along(View view, int axis);
/// Reverses the order of the pixels along the axis, in place.
void reverse_along(const View& view, int axis);

}  // namespace tilewise
