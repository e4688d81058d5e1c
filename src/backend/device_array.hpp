#pragma once

#include "core/memory_array.hpp"

// As memory_array.hpp, for pixels on any device.

namespace tilewise {

struct DevicePixels {
  StridedPixels pixels;
  std::string device;  ///< Its name, which may be the CPU's.
  /// A job then waits for all of the device's work before it touches them.
  bool belong_to_others = true;
};

ArrayPtr device_array(ArrayInfo info, const DevicePixels& pixels,
                      std::shared_ptr<const void> owner);
std::unique_ptr<Sink> device_sink(Job& job, const ArrayInfo& info, const DevicePixels& pixels);

}  // namespace tilewise
