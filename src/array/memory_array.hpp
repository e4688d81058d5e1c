#pragma once

#include "array/sink.hpp"

namespace tilewise {

/// A caller's pixels. Any stride may be negative, and the channels need not be adjacent.
struct StridedPixels {
  StridedPixels(const View& dense) : StridedPixels(dense, size_of(dense.dtype)) {}
  StridedPixels(const View& first, Index stride) : view(first), channel_stride(stride) {}

  bool is_interleaved() const {
    return view.channels == 1 || channel_stride == size_of(view.dtype);
  }
  /// Whether `view` alone describes the pixels.
  bool has_dense_rows() const { return is_interleaved() && view.has_dense_rows(); }
  View channel(int c) const;

  View view;  ///< Its data points to the first channel.
  Index channel_stride;
};

/// An array over pixels in host memory, which `owner` keeps alive.
ArrayPtr memory_array(ArrayInfo info, const StridedPixels& pixels,
                      std::shared_ptr<const void> owner = {});

/// Writes into host memory.
class MemorySink final : public Sink {
 public:
  MemorySink(const ArrayInfo& info, const StridedPixels& pixels)
      : tile_(default_tile(info)), pixels_(pixels) {}

  Layout layout() const override { return {.tile = tile_}; }
  std::optional<View> direct_view(const Box& box) override;
  void write(const View& pixels) override;

 private:
  Extent tile_;
  StridedPixels pixels_;
};

}  // namespace tilewise
