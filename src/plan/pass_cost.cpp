#include "plan/pass_cost.hpp"

#include "plan/algorithms/micro_batch_split.hpp"
#include "plan/groups.hpp"
#include "platform/machine.hpp"

namespace tilewise {
namespace {

constexpr double kCacheShare = 0.375;  // What a run can expect of the L3 cache.
constexpr Index kUsualTileSide = 256;  // For input and output files.
// A divided call must gain this factor, as the least of many noisy timings is biased low.
constexpr double kLeastGainToDivide = 1.1;
constexpr Index kDeepestQueue = 8;
constexpr Index kStageThreadBytes = 512 * kKiB;  // The stack of a stage's first thread.

Extent step_box(const Task& task, int axis) {
  Extent box = task.max_extent;
  box[axis] = task.step_rows;
  return box;
}

double prepared_bytes_of(const AlgorithmSet& algorithm_set, const Task& task) {
  Index bytes = 0;
  for (const Task& layer : task.group ? task.group->layers() : std::span(&task, 1))
    bytes += algorithm_set.costs[layer.node].back()->info().prepared_bytes;
  return static_cast<double>(bytes);
}

// The share of its rings and weights that a pass must fetch from main memory at each use.
double missed_share(const AlgorithmSet& algorithm_set, const Pass& pass) {
  auto bytes = static_cast<double>(pass.bytes + algorithm_set.workspace_bytes);
  for (const Task& task : pass.tasks) {
    if (task.kind == Task::Kind::compute) bytes += prepared_bytes_of(algorithm_set, task);
  }
  return std::max(1 - kCacheShare * static_cast<double>(cache_sizes().l3) / bytes, 0.0);
}

void time_kernel(const AlgorithmSet& algorithm_set, int axis, double seconds_per_missed_byte,
                 Task& task) {
  const double steps = task.pixels / static_cast<double>(volume(step_box(task, axis)));
  if (task.group && !task.calls.empty()) {
    const double seconds = steps * task.calls.front().seconds;
    task.seconds +=
        seconds + steps * prepared_bytes_of(algorithm_set, task) * seconds_per_missed_byte;
    task.gemm_seconds =
        seconds * task.group->total(&Task::gemm_seconds) / task.group->total(&Task::seconds);
    return;
  }
  for (const MicroBatch& call : task.calls) {
    const auto is_its = [&](const CostModel* cost_model) {
      return cost_model->info().algorithm == call.algorithm;
    };
    const AlgorithmInfo& info =
        (*std::ranges::find_if(algorithm_set.costs[task.node], is_its))->info();
    Extent box = task.max_extent;
    box[axis] = call.rows;
    const double in_tiles = info.seconds_per_tile * static_cast<double>(info.tiles(box));
    task.seconds +=
        steps * (call.seconds + static_cast<double>(info.prepared_bytes) * seconds_per_missed_byte);
    task.gemm_seconds += steps * call.seconds * info.gemm_share * in_tiles / info.seconds(box, 1);
  }
}

}  // namespace

bool split_steps(const Graph& graph, const PlanRequest& request, const AlgorithmSet& algorithm_set,
                 Pass& pass) {
  const int axis = graph.sweep_axis();
  for (Task& task : pass.tasks) {
    task.calls.clear();
    const Extent box = step_box(task, axis);
    if (!task.runs_kernel() || volume(box) == 0) continue;
    if (task.group) {
      task.calls = {group_call(graph, request, algorithm_set, *task.group, box)};
      continue;
    }
    const std::vector<const CostModel*>& cost_models = algorithm_set.costs[task.node];
    task.calls.push_back(cost_models.front()->call(box, axis));
    if (cost_models.size() == 1 &&
        task.calls.front().workspace_bytes <= algorithm_set.workspace_bytes)
      continue;
    task.calls.clear();
    for (const CostModel* cost_model : cost_models)
      append_calls(*cost_model, request.policy, box, axis, task.calls);
    std::optional<MicroBatchSplit> split =
        fastest_split(task.calls, task.step_rows, algorithm_set.workspace_bytes);
    if (!split) return false;
    double to_beat = kLeastGainToDivide * split->seconds;
    for (const MicroBatch& call : task.calls) {
      if (call.rows < task.step_rows || call.workspace_bytes > algorithm_set.workspace_bytes ||
          call.seconds > to_beat)
        continue;
      to_beat = call.seconds;
      split->calls = {call};
    }
    task.calls = std::move(split->calls);
  }
  return true;
}

Workload time_tasks(const Graph& graph, const PlanRequest& request,
                    const AlgorithmSet& algorithm_set, Pass& pass) {
  using enum Task::Kind;
  const int axis = graph.sweep_axis();
  const double per_byte = request.seconds_to_move();
  const double per_staged_byte = request.rates[WorkKind::main_memory] / request.threads;
  const double missed = request.is_on_host() ? missed_share(algorithm_set, pass) : 0;
  Workload work = {.layer_seconds = static_cast<double>(pass.bytes) * request.seconds_to_map(),
                   .layers_need_threads = request.is_on_host()};
  for (Task& task : pass.tasks) {
    const double pixels = task.pixels * request.wanted.batch;
    const double bytes = pixels * graph.nodes[task.rows_of(graph)].pixel_bytes();
    const Index step_pixels = std::max<Index>(volume(step_box(task, axis)), 1);
    task.seconds = task.gemm_seconds = 0;
    if (task.ring_rows > 0) {
      // Rows that successive steps of a reader share are, at worst, copied at each step. A row that
      // misses the cache is both written and read.
      const double moved =
          static_cast<double>(task.shared_rows) /
          static_cast<double>(std::max(task.step_rows, task.window_rows - task.shared_rows));
      task.seconds += bytes * (moved + 2 * missed) * per_byte;
    }
    if (task.runs_kernel() && request.is_on_host()) {
      double traffic = task.is_final() ? 0 : bytes;
      for (const int source : task.sources) {
        if (source == Task::kGlobal) continue;
        const Task& read = pass.tasks[source];
        traffic += read.pixels * request.wanted.batch * graph.nodes[read.node].pixel_bytes();
      }
      task.seconds += traffic * kSecondsPerSharedByte / request.threads;
    }
    if (task.runs_kernel()) time_kernel(algorithm_set, axis, missed * per_byte, task);
    if (task.is_transfer())
      task.seconds += bytes * per_staged_byte +
                      task.pixels / static_cast<double>(step_pixels) * kSecondsPerTransfer;
    if (task.kind == keep) task.seconds += bytes * seconds_to_keep(request, task.in_place);
    if (task.kind == fetch) task.seconds += bytes * seconds_to_fetch(request, task.in_place);
    work.layer_seconds += task.seconds;

    if (task.kind != load && task.kind != emit) continue;
    Workload::HostStage& side = task.kind == load ? work.load : work.emit;
    side.time_cost +=
        (task.kind == load ? request.rates.time_cost(request.load) : request.emit) * pixels;
    side.max_threads = ceil_div(task.pixels_per_row(axis), kUsualTileSide) + 1;
  }
  return work;
}

// A file's tiles are decoded, and a step's rows emitted, in bursts. A queue holds one burst.
void add_queues(const Graph& graph, const PlanRequest& request, const Pass& pass,
                ThreadSplit& split) {
  const auto depth = [](Index burst, Index each) {
    return static_cast<int>(std::min(ceil_div(burst, std::max<Index>(each, 1)) + 1, kDeepestQueue));
  };
  for (const Task& task : pass.tasks) {
    if (task.kind == Task::Kind::load && split.producers > 0)
      split.loads_ahead = depth(graph.rank == 2 ? kUsualTileSide : 1, task.step_rows);
    if (task.kind == Task::Kind::emit && split.consumers > 0)
      split.bands_behind = depth(task.step_rows, request.band_rows) - 1;
  }
}

void count_bytes(const Graph& graph, const PlanRequest& request, Pass& pass) {
  const int batch = request.wanted.batch;
  const ThreadSplit& split = pass.thread_split;
  Index rings = request.workers() * pass.private_bytes();
  pass.host_bytes =
      (split.producers > 0 ? kStageThreadBytes : 0) + (split.consumers > 0 ? kStageThreadBytes : 0);
  for (const Task& task : pass.tasks) {
    rings += ring_bytes(graph, task, batch);
    const Index staging = staging_bytes(graph, task, batch);
    pass.host_bytes +=
        staging * (request.is_on_host() ? host_staging_slots(task, request.threads) : 1);
    if (!request.is_on_host()) rings += kStagingSlots * staging;
    if (task.kind == Task::Kind::emit) {
      pass.host_bytes += (1 + split.bands_behind) * task.pixels_per_row(graph.sweep_axis()) *
                         std::min(request.band_rows, task.domain[graph.sweep_axis()].size()) *
                         request.band_pixel_bytes;
    }
  }
  const Index ahead = split.loads_ahead * largest_load(graph, pass, batch);
  pass.host_bytes += ahead;
  if (!request.is_on_host()) rings += ahead;
  pass.bytes = rings + pass.host_bytes;
}

double seconds_to_keep(const PlanRequest& request, bool in_memory) {
  // A scratch file takes fresh pages of the page cache.
  return in_memory ? request.seconds_to_move()
                   : request.rates[WorkKind::write] +
                         request.rates[WorkKind::fresh_memory] / request.threads;
}

double seconds_to_fetch(const PlanRequest& request, bool in_memory) {
  return in_memory ? request.seconds_to_move() : request.rates[WorkKind::read] / request.threads;
}

}  // namespace tilewise
