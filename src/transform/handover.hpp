#pragma once

#include "backend/device.hpp"
#include "core/array.hpp"

namespace tilewise {

/// Room for a tile between two steps: on the GPU if it can stay there, and else the host's view.
class Handover {
 public:
  Handover(Device& device, const View& on_host, bool can_stay)
      : memory_(can_stay ? device.borrow(on_host.batch_stride) : nullptr), pixels_(on_host) {
    if (!memory_) return;
    pixels_.data = memory_.get();
    pixels_.place = Place::device;
  }
  /// Reads the tile.
  Handover(Device& device, const View& on_host, Reader& source)
      : Handover(device, on_host, source.fills_device()) {
    source.read(pixels_);
  }

  const View& pixels() const { return pixels_; }

 private:
  std::shared_ptr<std::byte> memory_;
  View pixels_;
};

}  // namespace tilewise
