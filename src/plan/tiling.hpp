#pragma once

#include "backend/device.hpp"

namespace tilewise {

/// How the box of one kernel call is divided into tasks, each of which one thread runs.
struct Tiling {
  Extent tile{1, 1, 1};
  int samples = 1;
  int parts = 1;  ///< Each tile's output channels are divided between so many tasks.

  Index tiles(const Extent& box, int batch) const {
    return ceil_div(batch, samples) * AlgorithmInfo{.tile = tile}.tiles(box);
  }
};

/// Returns the time below which work is not worth a task of its own.
double shortest_task_seconds(int threads);

/// Divides a call into enough tasks to keep the threads busy, as long as each is worth its fixed
/// costs. Pixels are divided first. Channels are divided where pixels are too few to pay for
/// reading all weights once more.
Tiling divide_call(const AlgorithmInfo& info, const Extent& box, int batch, int threads);

/// Returns the time on `threads` threads of tasks that take `seconds` in all on one.
double parallel_seconds(double seconds, Index tasks, int threads);

/// Returns the size of `count` near-equal tiles that cover `size`, in multiples of `granularity`.
constexpr Index even_tile_size(Index size, Index count, Index granularity) {
  return std::clamp<Index>(round_up(ceil_div(size, count), granularity), 1,
                           std::max<Index>(size, 1));
}

}  // namespace tilewise
