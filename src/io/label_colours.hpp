#pragma once

#include "core/box.hpp"

namespace tilewise {

/// Class 0 is black. The others take colours that colour-blind readers can tell apart.
inline std::array<int, 3> colour_of_label(Index label) {
  constexpr std::array<int, 3> kColours[] = {{86, 180, 233},  {230, 159, 0},  {0, 158, 115},
                                             {240, 228, 66},  {0, 114, 178},  {213, 94, 0},
                                             {204, 121, 167}, {255, 255, 255}};
  return label == 0 ? std::array<int, 3>{} : kColours[floor_mod(label - 1, std::size(kColours))];
}

}  // namespace tilewise
