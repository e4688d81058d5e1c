#pragma once

#include "transform/picture.hpp"

namespace tilewise {

/// The channels of all these pictures in turn, as float32. They must have one size.
ArrayPtr joined_channels(std::span<const Picture> parts);

}  // namespace tilewise
