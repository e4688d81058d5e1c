#pragma once

#include "core/sink.hpp"

namespace tilewise {

/// An array over pixels in host memory, which `owner` keeps alive.
ArrayPtr memory_array(ArrayInfo info, const View& pixels, std::shared_ptr<const void> owner = {});

/// Writes into host memory.
class MemorySink final : public Sink {
 public:
  MemorySink(const ArrayInfo& info, const View& pixels)
      : tile_(default_tile(info)), pixels_(pixels) {}

  Layout layout() const override { return {.tile = tile_}; }
  void write(const View& pixels) override { copy_pixels(pixels, pixels_); }

 private:
  Extent tile_;
  View pixels_;
};

}  // namespace tilewise
