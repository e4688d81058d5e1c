#pragma once

#include "array/array.hpp"

namespace tilewise::cli {

/// A drawing of stained tissue on glass: pink stroma with gaps, and purple nuclei that crowd in
/// places. Each pixel is a function of its position.
ArrayPtr demo_slide(Index side);

}  // namespace tilewise::cli
