#pragma once

#include "core/memory_array.hpp"

// As memory_array.hpp, for a caller's pixels on the device of this name, which may be the CPU. A
// job waits for all of that device's work before it touches them.

namespace tilewise {

ArrayPtr device_array(ArrayInfo info, const StridedPixels& pixels, const std::string& device,
                      std::shared_ptr<const void> owner);
std::unique_ptr<Sink> device_sink(Job& job, const ArrayInfo& info, const StridedPixels& pixels,
                                  const std::string& device);

}  // namespace tilewise
