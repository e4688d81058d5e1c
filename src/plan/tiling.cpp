#include "plan/tiling.hpp"

#include <cmath>

namespace tilewise {
namespace {

constexpr double kSecondsPerTask = 1.5e-6;
// A shorter task is not worth handing to another thread.
constexpr double kShortestTask = 1e-5;
// One thread adds all tasks, and must keep ahead of the others. This is a few times its cost.
constexpr double kSecondsToAddTask = 4e-6;
// Longer tasks are divided, so that threads end a step at nearly the same time.
constexpr double kUsualTask = 3e-4;
constexpr Index kMostTasksPerThread = 8;
// Kernels take rows in blocks of up to 12 pixels, which divide this.
constexpr Index kColumnGranularity = 24;
constexpr Index kNarrowestColumn = 4 * kColumnGranularity;

// Cuts a box into about so many tiles. Columns go before rows, as the next step's tasks then wait
// for few of this one's.
Tiling cut_into(Index pieces, const Extent& granularity, const Extent& box, int batch) {
  Tiling tiling = {box, static_cast<int>(even_tile_size(batch, pieces, 1))};
  const auto cut = [&](int axis, Index most, Index multiple) {
    const Index wanted = ceil_div(pieces, tiling.tiles(box, batch));
    if (wanted <= 1 || most <= 1) return;
    const Index now = ceil_div(box[axis], tiling.tile[axis]);
    tiling.tile[axis] = even_tile_size(box[axis], std::min(now * wanted, most), multiple);
  };
  cut(kZ, box[kZ], granularity[kZ]);
  if (box[kZ] == 1 && box[kX] >= pieces * kNarrowestColumn)
    cut(kX, box[kX],
        std::max(granularity[kX], kColumnGranularity) / granularity[kX] * granularity[kX]);
  cut(kY, box[kY], granularity[kY]);
  cut(kX, box[kX], granularity[kX]);
  return tiling;
}

}  // namespace

double shortest_task_seconds(int threads) {
  return std::max(kShortestTask, kSecondsToAddTask * threads);
}

Tiling divide_call(const AlgorithmInfo& info, const Extent& box, int batch, int threads) {
  const double fixed = info.seconds_per_call + info.weight_seconds;
  const double total = info.seconds(box, batch);
  const auto count = [](double tasks, Index most) {
    return static_cast<Index>(std::clamp(tasks, 1.0, static_cast<double>(most)));
  };
  const Index wanted = count(total / shortest_task_seconds(threads), threads);
  if (wanted == 1 || volume(box) == 0)
    return {{std::max<Index>(box[kZ], 1), std::max<Index>(box[kY], 1), std::max<Index>(box[kX], 1)},
            batch};

  // A tile's pixels should take several times as long as reading the weights does.
  const Index most_at_once = info.slots > 0 ? info.slots : kMostTasksPerThread * threads;
  Index pieces = count((total - fixed) / (4 * fixed), most_at_once);
  if (pieces >= wanted) {
    const bool grows = info.workspace_per_tile > 0;  // Such an algorithm wants large calls.
    const Index rounds =
        grows ? 1
              : count(std::min(total / std::max(kUsualTask, 2 * shortest_task_seconds(threads)),
                               static_cast<double>(pieces)) /
                          threads,
                      kMostTasksPerThread);
    return cut_into(rounds * wanted, info.tile, box, batch);
  }
  const Index parts = std::min<Index>(ceil_div(wanted, pieces), info.max_parts);
  pieces = std::min(ceil_div(wanted, parts), most_at_once);
  Tiling tiling = cut_into(pieces, info.tile, box, batch);
  tiling.parts = static_cast<int>(parts);
  return tiling;
}

// While tasks are few, the last of them leave threads idle. Beyond that, the next step fills in.
double parallel_seconds(double seconds, Index tasks, int threads) {
  if (threads == 1 || tasks == 0) return seconds;
  const Index padded = tasks < Index{2} * threads ? round_up(tasks, threads) : tasks;
  return (seconds / static_cast<double>(tasks) + kSecondsPerTask) * static_cast<double>(padded) /
         threads;
}

}  // namespace tilewise
