#pragma once

#include "transform/lazy_image.hpp"

namespace tilewise {

/// Concatenates the channels of these images, as float32. They must have the same size.
ArrayPtr concat_channels(std::span<const LazyImage> parts);

}  // namespace tilewise
