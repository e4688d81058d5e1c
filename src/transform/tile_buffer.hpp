#pragma once

#include "array/array.hpp"
#include "backend/device.hpp"
#include "backend/host_kernels.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// Holds a tile between two stages: on the GPU if it can stay there, and else in `on_host`.
class TileBuffer {
 public:
  TileBuffer(Device& device, const View& on_host, bool can_stay)
      : memory_(can_stay ? device.acquire_tile_memory(on_host.batch_stride) : nullptr),
        pixels_(on_host) {
    if (!memory_) return;
    pixels_.data = memory_.get();
    pixels_.space = MemorySpace::device;
  }
  /// Also reads the tile from `source`.
  TileBuffer(Device& device, const View& on_host, Reader& source)
      : TileBuffer(device, on_host, source.fills_device()) {
    source.read(pixels_);
  }

  const View& pixels() const { return pixels_; }

 private:
  std::shared_ptr<std::byte> memory_;
  View pixels_;
};

/// The job's device, or the CPU for a type that GPU kernels do not support.
inline std::unique_ptr<Device> open_device_for(Job& job, DType dtype) {
  return is_kernel_type(dtype) ? open_device(job) : open_device(job, "cpu");
}

/// As `cpu::may_hold_invalid`, for pixels in any memory space.
inline bool may_hold_invalid(Device& device, const Validity& validity, const View& pixels) {
  if (pixels.space == MemorySpace::host) return cpu::may_hold_invalid(validity, pixels);
  return validity.has_markers() || (validity.by_nan && device.has_nan(pixels));
}

/// The pixels themselves if they are on the host, and else a copy of them in `buffer`.
inline View on_host(Device& device, const View& pixels, std::byte* buffer) {
  if (pixels.space == MemorySpace::host) return pixels;
  const View copy = View::dense(buffer, pixels.dtype, pixels.channels, pixels.box);
  device.copy_sync(pixels, copy);
  return copy;
}

/// Lets host code change pixels in any memory space. `change` may be called on several parts of
/// them.
template <class Change>
void change_on_host(Device& device, const View& pixels, Change change) {
  constexpr Index kBytesAtOnce = 64 * kKiB;
  if (pixels.space == MemorySpace::host) return change(pixels);
  const Extent part_extent = shrink_to(pixels.box.extent(), kBytesAtOnce / pixels.pixel_bytes());
  std::vector<std::byte> buffer(volume(part_extent) * pixels.pixel_bytes());
  const Grid parts(pixels.box, part_extent, pixels.box.origin());
  for (Index i = 0; i < parts.size(); ++i) {
    const View part = on_host(device, pixels.crop(parts[i]), buffer.data());
    change(part);
    device.copy_sync(part, pixels);
  }
}

}  // namespace tilewise
