#pragma once

#include "array/memory_array.hpp"

// The counterpart of array/memory_array.hpp for pixels on any device.

namespace tilewise {

struct DevicePixels {
  StridedPixels pixels;
  std::string device;  ///< The device's name, which may be "cpu".
  /// Another library may be writing the pixels, so a job first waits for all of the device's work.
  bool is_external = true;
};

ArrayPtr device_array(ArrayInfo info, const DevicePixels& pixels,
                      std::shared_ptr<const void> owner);
std::unique_ptr<Sink> device_sink(Job& job, const ArrayInfo& info, const DevicePixels& pixels);

}  // namespace tilewise
