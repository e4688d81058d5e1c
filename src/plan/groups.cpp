// The tasks of a pass are put in one line, and a dynamic programme cuts it into groups. A run of
// tasks can be a group if only its last is read from outside.
//
// Take an inverted residual block: a 1 x 1 convolution from 24 to 144 channels, a 3 x 3 depthwise
// one, and a 1 x 1 back to 24. Alone, the layers move 2,600 bytes for each pixel through the shared
// cache. As a group they move 200, and a tile of 72 x 32 pixels computes 74 x 34 of the first
// layer, which is 9% more of it. With the next block in the group too, little more would be saved,
// and the tiles would be half as wide, so each block becomes a group.

#include "plan/groups.hpp"

#include <cmath>
#include <numeric>

#include "plan/pass_cost.hpp"
#include "platform/machine.hpp"

namespace tilewise {
namespace {

constexpr Index kNarrowestTile = 12;
constexpr Index kWidestTile = 384;
constexpr Index kTallestTile = 64;
// Groups are chosen before steps and strips are, for a step of this size. Its width is in the
// input's pixels.
constexpr Extent kUsualImageStep = {1, 32, 4096};
constexpr Extent kUsualVolumeStep = {8, 128, 256};

// Private rings take this much of the L2 cache, and weights are kept there while all fits in that.
Index usual_private_bytes() { return cache_sizes().l2 * 5 / 8; }
Index cached_bytes() { return cache_sizes().l2 * 7 / 8; }

Interval centred(Interval all, Index size) {
  const Index first = all.begin + (all.size() - std::min(size, all.size())) / 2;
  return intersect({first, first + size}, all);
}

std::vector<Group::Footprint> footprints_of(const Graph& graph, const Group& group) {
  constexpr Index kSampledSide = 8;
  std::vector<Group::Footprint> footprints(group.tasks.size());
  for (int a = graph.sweep_axis(); a <= kX; ++a) {
    const Interval all = group.tasks.back().domain[a];
    const Interval sample = centred(all, kSampledSide);
    const std::vector<Interval> spans = group.bounds(graph, a, sample);
    for (size_t t = 0; t < spans.size(); ++t) {
      const double scale =
          static_cast<double>(group.tasks[t].domain[a].size()) / static_cast<double>(all.size());
      footprints[t].scale[a] = scale;
      footprints[t].border[a] =
          static_cast<double>(spans[t].size()) - scale * static_cast<double>(sample.size());
    }
  }
  return footprints;
}

// Estimates how much of one of a group's tasks a tile needs.
Extent extent_of(const Group& group, size_t task, const Extent& tile) {
  const auto& [scale, border] = group.footprints[task];
  Extent extent{};
  for (const int a : kAxes) {
    const double size = std::max(scale[a] * static_cast<double>(tile[a]) + border[a], 1.0);
    extent[a] =
        std::min(static_cast<Index>(std::nearbyint(size)), group.tasks[task].domain[a].size());
  }
  return extent;
}

double bytes_of(const Graph& graph, const Task& task, const Extent& extent) {
  return static_cast<double>(volume(extent) * graph.nodes[task.rows_of(graph)].pixel_bytes());
}

// Estimates the private rings for a tile.
double ring_bytes_of(const Graph& graph, const Group& group, Extent tile) {
  tile[kY] = std::min(tile[kY], group.rows);
  double bytes = 0;
  for (size_t t = group.inputs; t + 1 < group.tasks.size(); ++t)
    bytes += bytes_of(graph, group.tasks[t], extent_of(group, t, tile));
  return bytes;
}

bool suits_a_group(const AlgorithmInfo& info, int workers) {
  return info.workspace_per_tile == 0 && (info.slots == 0 || info.slots >= workers);
}

// Whether the number of positions that an output needs can differ from place to place.
bool is_irregular(const Graph::Node& node) {
  const auto* convolution = node.as<Convolution>();
  return convolution != nullptr ? convolution->transposed
                                : traits_of(*node.op).kind == OpKind::spatial;
}

// An upper bound for a tile anywhere. A span in the middle is as long as any, unless an edge cuts
// it short, or it comes from an irregular layer, which may need one more position elsewhere.
Index max_private_bytes(const Graph& graph, const Group& group) {
  std::vector<Extent> extents(group.tasks.size());
  const Extent step = {group.tile[kZ], group.rows, group.tile[kX]};
  for (const int a : kAxes) {
    std::vector<Interval> spans(group.tasks.size());
    spans.back() = centred(group.tasks.back().domain[a], step[a]);
    for (auto t = std::ssize(spans) - 1; t >= group.inputs; --t) {
      const Task& task = group.tasks[t];
      const Interval all = task.domain[a];
      if (spans[t].empty() || spans[t].begin <= all.begin || spans[t].end >= all.end)
        spans[t] = all;
      extents[t][a] = spans[t].size();
      for (size_t i = 0; i < task.sources.size(); ++i) {
        if (task.sources[i] == Task::kGlobal) continue;
        Interval read = required_region(graph, task, i, a, spans[t]);
        if (is_irregular(graph.nodes[task.node])) read = {read.begin - 1, read.end + 1};
        spans[task.sources[i]] = hull(spans[task.sources[i]], read);
      }
    }
  }
  Index bytes = 0;
  for (size_t t = group.inputs; t + 1 < extents.size(); ++t)
    bytes += round_up(std::llround(bytes_of(graph, group.tasks[t], extents[t])), Group::kAlignment);
  return bytes;
}

// Padding may read far from the output's own position, so its input cannot be private.
bool pads(const Graph::Node& node) {
  const auto* vjp = node.as<Vjp>();
  const auto* op = vjp != nullptr ? std::get_if<Resample>(&vjp->layer) : node.as<Resample>();
  return op != nullptr && std::ranges::any_of(op->axes, [](const AxisMap& axis) {
           const auto* pad = std::get_if<PadMap>(&axis.rule);
           return pad != nullptr && (pad->before != 0 || axis.output_size != axis.input_size);
         });
}

// Returns one core's time for a tile. `layers` receives each layer's pixels and seconds.
double tile_seconds(const Graph& graph, const PlanRequest& request,
                    const AlgorithmSet& algorithm_set, const Group& group, const Extent& tile,
                    std::span<Task> layers = {}) {
  const Index steps = ceil_div(tile[kY], group.rows);
  const double rings = ring_bytes_of(graph, group, tile);
  double resident = rings;
  for (const Task& task : group.layers()) {
    const AlgorithmInfo& info = algorithm_set.fastest(task.node).info();
    resident += static_cast<double>(info.prepared_bytes + info.workspace_per_call);
  }
  const double missed = std::max(1 - static_cast<double>(cached_bytes()) / resident, 0.0);
  const double evicted = std::max(1 - static_cast<double>(cached_bytes()) / rings, missed / 4);

  double total = 0;
  for (size_t t = group.inputs; t < group.tasks.size(); ++t) {
    const Extent whole = extent_of(group, t, tile);
    const Extent first = extent_of(group, t, {tile[kZ], std::min(group.rows, tile[kY]), tile[kX]});
    const Task& task = group.tasks[t];
    const CostModel& cost = algorithm_set.fastest(task.node);
    const AlgorithmInfo& info = cost.info();
    const Extent later = {whole[kZ], ceil_div(whole[kY] - first[kY], std::max<Index>(steps - 1, 1)),
                          whole[kX]};
    const double repeated = info.seconds(later, 1) - info.weight_seconds * (1 - missed);
    double seconds =
        cost.ratio(first) * (info.seconds(first, 1) + static_cast<double>(steps - 1) * repeated);
    if (t + 1 < group.tasks.size()) {
      // The rows that two steps share are moved to the front of their ring.
      const Extent moved = {whole[kZ], (steps - 1) * (first[kY] - later[kY]), whole[kX]};
      seconds += (bytes_of(graph, task, moved) / 2 + 2 * evicted * bytes_of(graph, task, whole)) *
                 kSecondsPerSharedByte;
    }
    total += seconds;
    if (layers.empty()) continue;
    const auto pixels = static_cast<double>(volume(tile));
    Task& layer = layers[t - group.inputs];
    layer.pixels = static_cast<double>(volume(whole)) / pixels;
    layer.seconds = seconds / pixels;
    layer.gemm_seconds = layer.seconds * info.gemm_share;
    layer.max_extent = later[kY] > 0 ? later : first;
    layer.step_rows = layer.max_extent[graph.sweep_axis()];
    layer.calls = {
        {info.algorithm, layer.step_rows, 0, request.workers() * info.workspace_per_call}};
  }
  return total;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const PlanRequest& request, const AlgorithmSet& algorithm_set,
          const Pass& pass)
      : graph_(graph),
        request_(request),
        algorithm_set_(algorithm_set),
        pass_(pass),
        last_reader_(pass.tasks.size()) {
    // A reduction follows its last source, so that it can end that one's group.
    const auto place = [&](int t) {
      const Task& task = pass.tasks[t];
      return task.kind == Task::Kind::reduce ? std::ranges::max(task.sources) : t;
    };
    for (int t = 0; t < std::ssize(pass.tasks); ++t) order_.push_back(t);
    std::ranges::stable_sort(order_, {}, place);
    std::erase_if(order_,
                  [&](int t) { return !pass.tasks[t].is_final() && !pass.tasks[t].runs_kernel(); });
    for (size_t i = 0; i < order_.size(); ++i) {
      const Task& task = pass.tasks[order_[i]];
      for (const int source : task.sources) {
        if (source == Task::kGlobal) continue;
        const bool is_shared = !can_join(task) || pads(graph.nodes[task.node]);
        last_reader_[source] = std::max(last_reader_[source], is_shared ? order_.size() : i);
      }
    }
  }

  Pass grouped() const {
    struct Best {
      double seconds = 0;  // For all tasks up to here.
      size_t first = 0;    // The first of the last group.
      std::optional<Group> group;
    };
    std::vector<Best> best(1);
    for (size_t last = 0; last < order_.size(); ++last) {
      Best candidate = {best[last].seconds + seconds_alone(pass_.tasks[order_[last]]), last};
      for (size_t length = 2; length <= std::min(last + 1, Group::kMostLayers); ++length) {
        const size_t first = last + 1 - length;
        if (!is_private(first, last)) break;
        const std::vector<int> sources = sources_of(first, last);
        Group group = group_of(sources, first, last);
        const double seconds = best[first].seconds + choose_tile(group, sources);
        if (seconds < candidate.seconds) candidate = {seconds, first, std::move(group)};
      }
      best.push_back(std::move(candidate));
    }
    std::vector<Task> tasks = pass_.tasks;
    std::vector<bool> is_member(tasks.size());
    for (size_t end = order_.size(); end > 0; end = best[end].first) {
      if (!best[end].group) continue;
      Group& group = *best[end].group;
      group.private_bytes = max_private_bytes(graph_, group);
      Task& task = tasks[order_[end - 1]];
      task.sources = sources_of(best[end].first, end - 1);
      task.group = std::make_shared<const Group>(std::move(group));
      for (size_t i = best[end].first; i + 1 < end; ++i) is_member[order_[i]] = true;
    }
    return without(std::move(tasks), is_member);
  }

 private:
  bool can_join(const Task& task) const {
    if (!task.runs_kernel() || task.domain.empty() || graph_.nodes[task.node].per_plane)
      return false;
    return suits_a_group(algorithm_set_.fastest(task.node).info(), request_.workers());
  }

  // Whether the task at `place` in the line can be private to a group that ends at `last`.
  bool is_private(size_t place, size_t last) const {
    const Task& task = pass_.tasks[order_[place]];
    return task.kind == Task::Kind::compute && !task.in_place && can_join(task) &&
           last_reader_[order_[place]] <= last && can_join(pass_.tasks[order_[last]]);
  }

  // Lists the tasks that a run of the line reads from outside.
  std::vector<int> sources_of(size_t first, size_t last) const {
    const auto members = std::span(order_).subspan(first, last - first + 1);
    std::vector<int> sources;
    for (const int member : members) {
      for (const int source : pass_.tasks[member].sources) {
        if (source != Task::kGlobal && std::ranges::count(members, source) == 0 &&
            std::ranges::count(sources, source) == 0)
          sources.push_back(source);
      }
    }
    return sources;
  }

  Group group_of(std::vector<int> numbers, size_t first, size_t last) const {
    Group group = {.inputs = static_cast<int>(numbers.size())};
    numbers.insert(numbers.end(), order_.begin() + first, order_.begin() + last + 1);
    group.tasks.reserve(numbers.size());
    for (const int number : numbers) {
      const Task& own = pass_.tasks[number];
      const bool is_input = std::ssize(group.tasks) < group.inputs;
      Task& task =
          group.tasks.emplace_back(is_input ? Task{.node = own.node, .domain = own.domain} : own);
      for (int& source : task.sources) {
        if (source != Task::kGlobal)
          source = static_cast<int>(std::ranges::find(numbers, source) - numbers.begin());
      }
    }
    group.footprints = footprints_of(graph_, group);
    return group;
  }

  Extent usual_step(const Task& task) const {
    Extent step = graph_.rank == 2 ? kUsualImageStep : kUsualVolumeStep;
    step[kX] =
        std::llround(static_cast<double>(step[kX]) / graph_.nodes[task.rows_of(graph_)].stride[kX]);
    if (request_.step_rows) step[graph_.sweep_axis()] = *request_.step_rows;
    for (const int a : kAxes) step[a] = std::clamp<Index>(step[a], 1, task.domain[a].size());
    return step;
  }

  // Returns the time for a task's whole domain, with the traffic of the shared rings.
  double seconds_for(const Task& task, const Extent& step, double step_seconds,
                     std::span<const int> sources) const {
    double bytes = 0;
    for (const int source : sources) {
      if (source != Task::kGlobal)
        bytes += bytes_of(graph_, pass_.tasks[source], pass_.tasks[source].domain.extent());
    }
    // What is written will seldom be in any cache.
    const double written = task.is_final() ? 0 : bytes_of(graph_, task, task.domain.extent());
    return step_seconds * static_cast<double>(task.domain.volume()) /
               static_cast<double>(volume(step)) +
           request_.wanted.batch * ((bytes + written) * kSecondsPerSharedByte / request_.workers() +
                                    written * request_.seconds_to_move() / 2);
  }

  double seconds_alone(const Task& task) const {
    if (!can_join(task)) return 0;
    const Extent step = usual_step(task);
    return seconds_for(task, step, algorithm_set_.fastest(task.node).call(step, kY).seconds,
                       task.sources);
  }

  // For each number of rows in a private step, it tries the widest tile whose rings fit.
  double choose_tile(Group& group, std::span<const int> sources) const {
    const Task& last = group.tasks.back();
    const Extent step = usual_step(last);
    const Index granularity = algorithm_set_.fastest(last.node).info().tile[kY];
    struct {
      double seconds = HUGE_VAL;
      Index rows = 1;
      Extent tile{};
    } best;
    for (const Index planes : {Index{1}, Index{4}, Index{16}}) {
      if (planes > 1 && planes >= 4 * step[kZ]) break;
      for (Index rows = round_up(2, granularity); rows <= kTallestTile; rows *= 2) {
        group.rows = std::min(rows, step[kY]);
        group.tile = {std::min(planes, step[kZ]), kTallestTile,
                      std::min(4 * kNarrowestTile, step[kX])};
        const double bytes = ring_bytes_of(graph_, group, group.tile);
        const auto fitting = static_cast<Index>(
            static_cast<double>(group.tile[kX] * usual_private_bytes()) / std::max(bytes, 1.0));
        if (2 * fitting < std::min(kNarrowestTile, step[kX])) break;
        group.tile[kX] = std::min(
            std::clamp(fitting / kNarrowestTile * kNarrowestTile, kNarrowestTile, kWidestTile),
            last.domain[kX].size());
        const double seconds = group_call(graph_, request_, algorithm_set_, group, step).seconds;
        if (seconds < best.seconds) best = {seconds, group.rows, group.tile};
        if (rows >= step[kY]) break;
      }
    }
    group.rows = best.rows;
    group.tile = best.tile;
    return seconds_for(last, step, best.seconds, sources);
  }

  Pass without(std::vector<Task> tasks, const std::vector<bool>& dropped) const {
    Pass pass = pass_;
    pass.tasks.clear();
    std::vector<int> numbers(tasks.size());
    for (size_t t = 0; t < tasks.size(); ++t) {
      numbers[t] = static_cast<int>(pass.tasks.size());
      if (dropped[t]) continue;
      for (int& source : pass.tasks.emplace_back(std::move(tasks[t])).sources) {
        if (source != Task::kGlobal) source = numbers[source];
      }
    }
    pass.leader = numbers[pass_.leader];
    return pass;
  }

  const Graph& graph_;
  const PlanRequest& request_;
  const AlgorithmSet& algorithm_set_;
  const Pass& pass_;
  std::vector<int> order_;  // All tasks but those that load or fetch.
  std::vector<size_t>
      last_reader_;  // By task: a place in the line, or its end if it must be shared.
};

}  // namespace

Pass with_groups(const Graph& graph, const PlanRequest& request, const AlgorithmSet& algorithm_set,
                 const Pass& pass) {
  return Grouper(graph, request, algorithm_set, pass).grouped();
}

std::optional<Pass> with_algorithms(const Graph& graph, const PlanRequest& request,
                                    const AlgorithmSet& algorithm_set, Pass pass) {
  for (Task& task : pass.tasks) {
    if (!task.group) continue;
    for (const Task& layer : task.group->layers()) {
      if (!suits_a_group(algorithm_set.fastest(layer.node).info(), request.workers()))
        return std::nullopt;
    }
    Group group = *task.group;
    Extent tile = group.tile;
    tile[kY] = std::min(kUsualImageStep[kY], task.domain[kY].size());
    tile_seconds(graph, request, algorithm_set, *task.group, tile,
                 std::span(group.tasks).subspan(group.inputs));
    task.group = std::make_shared<const Group>(std::move(group));
  }
  return pass;
}

MicroBatch group_call(const Graph& graph, const PlanRequest& request,
                      const AlgorithmSet& algorithm_set, const Group& group, const Extent& box) {
  const int batch = request.wanted.batch;
  const int threads = request.workers();
  const Extent granularity = {1, group.rows,
                              algorithm_set.fastest(group.tasks.back().node).info().tile[kX]};
  Tiling tiling;
  for (const int a : kAxes)
    tiling.tile[a] = std::min(
        even_tile_size(box[a], ceil_div(box[a], group.tile[a]),
                       a == kX ? std::lcm(granularity[a], kNarrowestTile) : granularity[a]),
        group.tile[a]);
  const auto seconds_of_tile = [&] {
    return tile_seconds(graph, request, algorithm_set, group, tiling.tile);
  };
  // Few tiles are cut further, to a multiple of the threads, as far as each stays worth a task.
  if (const Index tiles = tiling.tiles(box, batch); tiles < 2 * threads && tiles % threads != 0) {
    const auto worthwhile = static_cast<Index>(static_cast<double>(tiles) * seconds_of_tile() /
                                               shortest_task_seconds(threads));
    const Index wanted = std::clamp(worthwhile, tiles, round_up(tiles, threads));
    const int a = tiling.tile[kX] > tiling.tile[kY] ? kX : kY;
    const Index along = ceil_div(box[a], tiling.tile[a]);
    tiling.tile[a] = std::min(
        even_tile_size(box[a], ceil_div(wanted, tiles / along), granularity[a]), tiling.tile[a]);
  }
  const double pieces =
      batch * static_cast<double>(volume(box)) / static_cast<double>(volume(tiling.tile));
  const double seconds = pieces * seconds_of_tile();
  return {.algorithm = algorithm_set.fastest(group.tasks.back().node).info().algorithm,
          .rows = box[graph.sweep_axis()],
          .seconds = parallel_seconds(seconds, tiling.tiles(box, batch), threads),
          .tiling = tiling};
}

std::vector<Task> layers_of(const Pass& pass) {
  std::vector<Task> layers;
  for (const Task& task : pass.tasks) {
    if (!task.group) layers.push_back(task);
    if (!task.group) continue;
    const double scale = task.seconds / task.group->total(&Task::seconds);
    for (Task layer : task.group->layers()) {
      layer.group = task.group;
      layer.pixels *= task.pixels;
      layer.seconds *= scale;
      layer.gemm_seconds *= scale;
      layers.push_back(std::move(layer));
    }

    layers.back().step_rows = layers.back().calls.front().rows = task.step_rows;
    layers.back().max_extent = task.max_extent;
    layers.back().ring_rows = task.ring_rows;
  }
  return layers;
}

}  // namespace tilewise
