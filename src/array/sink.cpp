#include "array/sink.hpp"

#include "base/grid.hpp"
#include "memory/budget.hpp"

namespace tilewise {

Extent default_tile(const ArrayInfo& info) {
  Extent tile = info.rank == 3 ? Extent{32, 64, 128} : Extent{1, 256, 256};
  for (const int a : kAxes) tile[a] = std::min(tile[a], info.extent[a]);
  return shrink_to(tile, kMiB / info.pixel_bytes());
}

}  // namespace tilewise
