#pragma once

#include <span>
#include <string>

#include "base/box.hpp"

namespace tilewise {

/// Letters for `Axes`, from what a file calls its axes. Those that are neither time nor channels,
/// nor called x, y or z, are the last of z, y and x that are left. Empty if no name is known, or if
/// the letters do not suit the shape.
std::string letters_for(std::span<const std::string> names, std::span<const Index> shape);

}  // namespace tilewise
