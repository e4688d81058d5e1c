#include "plan/schedule.hpp"

#include <utility>

#include "base/bytes.hpp"
#include "base/grid.hpp"

namespace tilewise {
namespace {

Index row_bytes(const Graph& graph, const Task& task, int batch) {
  return task.pixels_per_row(graph.sweep_axis()) * graph.nodes[task.node].channels *
         size_of(task.staged_dtype(graph)) * batch;
}

// `whole` times `part` over `parts`, without overflow.
Index share_of(Index whole, Index part, Index parts) {
  return static_cast<Index>(static_cast<__int128>(whole) * part / parts);
}

std::vector<int> inputs_of(const Graph& graph, const Task& task) {
  if (task.kind == Task::Kind::fetch) return {};
  return task.kind >= Task::Kind::keep ? std::vector{task.node} : graph.nodes[task.node].inputs;
}

// Adds to the spans of the final tasks what the others must make for them.
std::vector<Interval> add_sources(const Graph& graph, std::span<const Task> tasks, int axis,
                                  std::vector<Interval> spans) {
  for (auto t = std::ssize(tasks) - 1; t >= 0; --t) {
    const Task& task = tasks[t];
    const auto inner =
        task.group ? task.group->bounds(graph, axis, spans[t]) : std::vector<Interval>();
    for (size_t i = 0; i < task.sources.size(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      Interval& span = spans[task.sources[i]];
      span = hull(span, task.group ? inner[i] : required_region(graph, task, i, axis, spans[t]));
    }
  }
  return spans;
}

// As `Group::bounds`, for one of the group's inputs, of which a dense block has dozens.
Interval required_of_group(const Graph& graph, const Group& group, size_t input, int axis,
                           Interval out) {
  const std::span<const Task> layers = group.layers();
  std::array<Interval, Group::kMostLayers> spans{};
  spans[layers.size() - 1] = out;
  Interval needed;
  for (auto t = std::ssize(layers) - 1; t >= 0; --t) {
    for (size_t i = 0; i < layers[t].sources.size(); ++i) {
      const int source = layers[t].sources[i];
      if (source < group.inputs && std::cmp_not_equal(source, input)) continue;
      Interval& span = source < group.inputs ? needed : spans[source - group.inputs];
      span = hull(span, required_region(graph, layers[t], i, axis, spans[t]));
    }
  }
  return needed;
}

}  // namespace

Interval required_region(const Graph& graph, const Task& task, size_t input, int axis,
                         Interval out) {
  if (task.group) return required_of_group(graph, *task.group, input, axis, out);
  if (!task.runs_kernel()) return out;
  // A ring buffer holds one interval, so it also holds what lies between the two ranges of circular
  // padding.
  const InputRanges reach = graph.required_region(graph.nodes[task.node], input, axis, out);
  return hull(reach[0], reach[1]);
}

Box required_box(const Graph& graph, const Task& task, size_t input, const Box& out) {
  Box box;
  for (const int a : kAxes) box[a] = required_region(graph, task, input, a, out[a]);
  return box;
}

std::vector<Box> required_boxes(const Graph& graph, const Task& task, const Box& out) {
  std::vector<Box> boxes(task.sources.size());
  for (const int a : kAxes) {
    const auto spans = task.group ? task.group->bounds(graph, a, out[a]) : std::vector<Interval>();
    for (size_t i = 0; i < boxes.size(); ++i)
      boxes[i][a] = task.group ? spans[i] : required_region(graph, task, i, a, out[a]);
  }
  return boxes;
}

bool is_shift_invariant(const Graph& graph, const Task& task, size_t input, Index row, Index by,
                        Index input_by) {
  const int axis = graph.sweep_axis();
  if (!task.runs_kernel()) return by == input_by;
  if (!task.group)
    return Graph::is_shift_invariant(graph.nodes[task.node], input, axis, by, input_by);
  const std::vector<Interval> before = task.group->bounds(graph, axis, {row - by, row - by + 1});
  const std::vector<Interval> after = task.group->bounds(graph, axis, {row, row + 1});
  const auto shift = [&](size_t t) { return after[t].begin - before[t].begin; };
  for (size_t t = task.group->inputs; t < before.size(); ++t) {
    const Task& layer = task.group->tasks[t];
    for (size_t i = 0; i < layer.sources.size(); ++i) {
      if (layer.sources[i] != Task::kGlobal &&
          !is_shift_invariant(graph, layer, i, 0, shift(t), shift(layer.sources[i])))
        return false;
    }
  }
  return shift(input) == input_by;
}

std::vector<Interval> Group::bounds(const Graph& graph, int axis, Interval out) const {
  std::vector<Interval> spans(tasks.size());
  spans.back() = out;
  return add_sources(graph, tasks, axis, std::move(spans));
}

double Group::total(double Task::* field) const {
  double sum = 0;
  for (const Task& layer : layers()) sum += layer.*field;
  return sum;
}

Index Pass::private_bytes() const {
  Index most = 0;
  for (const Task& task : tasks) most = std::max(most, task.group ? task.group->private_bytes : 0);
  return round_up(most, kCacheLine);
}

std::vector<Interval> Pass::strip_bounds(const Graph& graph, int axis, Index i, Index count) const {
  const Index length = tasks[leader].domain[axis].size();
  const auto cut = [&](Index k) {
    return std::min(share_of(ceil_div(length, alignment[axis]), k, count) * alignment[axis],
                    length);
  };
  std::vector<Interval> spans(tasks.size());
  for (size_t t = 0; t < tasks.size(); ++t) {
    const Interval all = tasks[t].domain[axis];
    if (!tasks[t].is_final() || length == 0) continue;
    spans[t] = {all.begin + share_of(all.size(), cut(i), length),
                all.begin + share_of(all.size(), cut(i + 1), length)};
  }
  return add_sources(graph, tasks, axis, std::move(spans));
}

std::vector<Box> Pass::boxes(const Graph& graph, Index strip) const {
  const Point position = Grid(Box::of(strips), {1, 1, 1}).row_major(strip);
  std::vector<Box> result(tasks.size());
  for (const int a : kAxes) {
    const std::vector<Interval> spans = strip_bounds(graph, a, position[a], strips[a]);
    for (size_t t = 0; t < tasks.size(); ++t) result[t][a] = spans[t];
  }
  return result;
}

std::vector<Box> Pass::with_sources(const Graph& graph, const std::vector<Box>& finals) const {
  std::vector<Box> result(tasks.size());
  for (const int a : kAxes) {
    std::vector<Interval> spans(tasks.size());
    for (size_t t = 0; t < tasks.size(); ++t) {
      if (tasks[t].is_final() && !finals[t].empty()) spans[t] = finals[t][a];
    }
    spans = add_sources(graph, tasks, a, std::move(spans));
    for (size_t t = 0; t < tasks.size(); ++t) result[t][a] = spans[t];
  }
  return result;
}

std::vector<int> stages_of(const Graph& graph, const OutputRequest& wanted) {
  std::vector<int> stages;
  for (const Graph::Node& node : graph.nodes) {
    int stage = 0;
    for (const int input : node.inputs) stage = std::max(stage, stages[input]);
    const auto number = static_cast<int>(stages.size());
    const bool known = std::ranges::count(wanted.known, number) > 0;
    stages.push_back(known ? 0 : stage + (graph.reduces(number) ? 1 : 0));
  }
  return stages;
}

int last_pass(const Graph& graph, std::span<const int> stages) {
  int last = 0;
  for (const int output : graph.outputs) last = std::max(last, stages[output]);
  return std::max(last, std::ranges::max(stages) - 1);
}

std::vector<int> globals_at(const Graph& graph, std::span<const int> stages, int stage) {
  std::vector<int> globals;
  for (int i = graph.input_count; i < std::ssize(graph.nodes); ++i) {
    if (graph.nodes[i].global && !graph.reduces(i) && stages[i] == stage) globals.push_back(i);
  }
  return globals;
}

std::vector<bool> upstream_of(const Graph& graph, const std::vector<int>& nodes,
                              const std::vector<bool>& stops) {
  std::vector<bool> marked(graph.nodes.size());
  const auto mark = [&](const std::vector<int>& more) {
    for (const int node : more) marked[node] = !graph.nodes[node].global;
  };
  mark(nodes);
  for (auto node = std::ssize(graph.nodes) - 1; node >= 0; --node) {
    if (marked[node] && !stops[node]) mark(graph.nodes[node].inputs);
  }
  return marked;
}

Index global_bytes(const Graph::Node& node, int batch) {
  return node.pixel_bytes() * node.samples(batch);
}

Index stored_bytes(const Graph::Node& node, const Box& box, int batch) {
  return round_up(box.volume() * node.pixel_bytes() * batch, kCacheLine);
}

Index CheckpointedTensor::halo_bytes() const {
  Index pixels = 0;
  for (const Halo& halo : halos) pixels += halo.sent.volume() + halo.received.volume();
  return pixels > 0 ? pixels * ceil_div(bytes, box.volume()) : 0;
}

Index ring_bytes(const Graph& graph, const Task& task, int batch) {
  return round_up(task.ring_rows * row_bytes(graph, task, batch), kCacheLine);
}

Index staging_bytes(const Graph& graph, const Task& task, int batch) {
  return task.is_transfer() ? task.step_rows * row_bytes(graph, task, batch) : 0;
}

Index largest_load(const Graph& graph, const Pass& pass, int batch) {
  Index bytes = 0;
  for (const Task& task : pass.tasks) {
    if (task.kind == Task::Kind::load) bytes = std::max(bytes, staging_bytes(graph, task, batch));
  }
  return bytes;
}

Box required_box(const Graph& graph, int node, size_t input, const Box& out) {
  return required_box(graph, {Task::Kind::compute, node}, input, out);
}

std::vector<Box> required_boxes(const Graph& graph, const OutputRequest& wanted) {
  std::vector<Box> boxes(graph.nodes.size());
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    boxes[graph.outputs[i]] = hull(boxes[graph.outputs[i]], wanted.regions[i]);
  for (auto i = static_cast<int>(boxes.size()) - 1; i >= graph.input_count; --i) {
    const Graph::Node& node = graph.nodes[i];
    if (node.global && std::ranges::count(wanted.known, i) > 0) continue;
    const Box made =
        node.global ? wanted.shard.block_of(graph.nodes[node.inputs[0]].extent) : boxes[i];
    for (size_t k = 0; k < node.inputs.size(); ++k)
      boxes[node.inputs[k]] = hull(boxes[node.inputs[k]], required_box(graph, i, k, made));
  }
  return boxes;
}

Box input_region(const Graph& graph, const OutputRequest& wanted, int input) {
  const Box box = wanted.exchanges_halos ? wanted.shard.block_of(graph.nodes[input].extent)
                                         : required_boxes(graph, wanted)[input];
  return box.empty() ? Box::of({1, 1, 1}) : box;
}

Pass pass_for(const Graph& graph, const std::vector<Task>& finals,
              const std::vector<bool>& stored) {
  std::vector<int> ends;
  for (const Task& task : finals)
    std::ranges::copy(inputs_of(graph, task), std::back_inserter(ends));
  const std::vector<bool> wanted = upstream_of(graph, ends, stored);

  Pass pass;
  std::vector<int> task_of(graph.nodes.size(), Task::kGlobal);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!wanted[node]) continue;
    task_of[node] = static_cast<int>(pass.tasks.size());
    const Task::Kind made = node < graph.input_count ? Task::Kind::load : Task::Kind::compute;
    pass.tasks.push_back({stored[node] ? Task::Kind::fetch : made, node});
  }
  const auto largest =
      std::ranges::max_element(finals, {}, [](const Task& task) { return task.domain.volume(); });
  pass.leader = static_cast<int>(std::ssize(pass.tasks) + (largest - finals.begin()));
  pass.tasks.insert(pass.tasks.end(), finals.begin(), finals.end());
  for (Task& task : pass.tasks) {
    for (const int input : inputs_of(graph, task)) task.sources.push_back(task_of[input]);
  }
  const std::vector<Box> domains = pass.boxes(graph, 0);
  for (size_t t = 0; t < domains.size(); ++t) pass.tasks[t].domain = domains[t];
  return pass;
}

std::vector<Pass> make_passes(const Graph& graph, const OutputRequest& wanted,
                              std::span<const CheckpointedTensor> checkpoints) {
  const std::vector<int> stages = stages_of(graph, wanted);
  const int last = last_pass(graph, stages);
  std::vector<Pass> passes;
  for (int stage = 0; stage <= last; ++stage) {
    std::vector<Task> finals;
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      if (!graph.reduces(i) || stages[i] != stage + 1) continue;
      finals.push_back(
          {.kind = Task::Kind::reduce,
           .node = i,
           .domain = wanted.shard.block_of(graph.nodes[graph.nodes[i].inputs[0]].extent)});
    }
    for (int i = 0; stage == last && i < std::ssize(graph.outputs); ++i) {
      finals.push_back({.kind = Task::Kind::emit,
                        .node = graph.outputs[i],
                        .output = i,
                        .domain = wanted.regions[i],
                        .emitted_dtype = wanted.dtype});
    }
    std::vector<bool> stored(graph.nodes.size());
    std::vector<bool> in_memory(graph.nodes.size());
    for (const CheckpointedTensor& one : checkpoints) {
      if (stage < one.first_pass || one.last_pass < stage) continue;
      stored[one.node] = one.first_pass < stage;
      in_memory[one.node] = one.offset.has_value();
      if (one.first_pass == stage)
        finals.push_back({.kind = Task::Kind::keep, .node = one.node, .domain = one.box});
    }
    passes.push_back(pass_for(graph, finals, stored));
    for (Task& task : passes.back().tasks)
      task.in_place = in_memory[task.node] && task.kind != Task::Kind::emit;
    passes.back().globals = globals_at(graph, stages, stage);
  }
  return passes;
}

}  // namespace tilewise
