#include "plan/schedule.hpp"

#include "core/grid.hpp"

namespace tilewise {
namespace {

// `whole` times `part` over `parts`, without overflow.
Index share_of(Index whole, Index part, Index parts) {
  return static_cast<Index>(static_cast<__int128>(whole) * part / parts);
}

// For each node, how many passes must end before it can be computed.
std::vector<int> stages_of(const Graph& graph) {
  std::vector<int> stages;
  for (const Graph::Node& node : graph.nodes) {
    int stage = 0;
    for (const int input : node.inputs) stage = std::max(stage, stages[input]);
    stages.push_back(stage + (node.as<GlobalPool>() != nullptr ? 1 : 0));
  }
  return stages;
}

std::vector<int> inputs_of(const Graph& graph, const Task& task) {
  return task.kind == Task::Kind::emit ? std::vector{task.node} : graph.nodes[task.node].inputs;
}

// The final tasks, after the tasks for all that they draw on.
Pass pass_for(const Graph& graph, const std::vector<Task>& finals) {
  std::vector<bool> wanted(graph.nodes.size());
  const auto want = [&](const std::vector<int>& nodes) {
    for (const int node : nodes) wanted[node] = !graph.nodes[node].global;
  };
  for (const Task& task : finals) want(inputs_of(graph, task));
  for (auto node = std::ssize(graph.nodes) - 1; node >= 0; --node) {
    if (wanted[node]) want(graph.nodes[node].inputs);
  }

  Pass pass;
  std::vector<int> task_of(graph.nodes.size(), Task::kGlobal);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!wanted[node]) continue;
    task_of[node] = static_cast<int>(pass.tasks.size());
    pass.tasks.push_back({node < graph.input_count ? Task::Kind::load : Task::Kind::compute, node});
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

// Adds to the spans of the final tasks what the others must make for them.
std::vector<Interval> with_sources(const Graph& graph, std::span<const Task> tasks, int axis,
                                   std::vector<Interval> spans) {
  for (auto t = std::ssize(tasks) - 1; t >= 0; --t) {
    for (size_t input = 0; input < tasks[t].sources.size(); ++input) {
      const int source = tasks[t].sources[input];
      if (source != Task::kGlobal)
        spans[source] = hull(spans[source], needed(graph, tasks[t], input, axis, spans[t]));
    }
  }
  return spans;
}

}  // namespace

Interval needed(const Graph& graph, const Task& task, size_t input, int axis, Interval out) {
  if (task.is_final()) return out;
  // A ring holds one stretch, so it also holds what lies between the two of a wrap.
  const Reach reach = graph.reach(graph.nodes[task.node], input, axis, out);
  return hull(reach[0], reach[1]);
}

std::vector<Interval> Pass::cone(const Graph& graph, int axis, Index i, Index count) const {
  const Index length = tasks[leader].domain[axis].size();
  const auto cut = [&](Index k) {
    return std::min(share_of(ceil_div(length, grain[axis]), k, count) * grain[axis], length);
  };
  std::vector<Interval> spans(tasks.size());
  for (size_t t = 0; t < tasks.size(); ++t) {
    const Interval all = tasks[t].domain[axis];
    if (!tasks[t].is_final()) continue;
    spans[t] = {all.begin + share_of(all.size(), cut(i), length),
                all.begin + share_of(all.size(), cut(i + 1), length)};
  }
  return with_sources(graph, tasks, axis, std::move(spans));
}

std::vector<Box> Pass::boxes(const Graph& graph, Index strip,
                             const std::optional<Box>& part) const {
  const Point position = Grid(Box::of(strips), {1, 1, 1}).in_rows(strip);
  std::vector<Box> result(tasks.size());
  for (const int a : kAxes) {
    std::vector<Interval> spans = cone(graph, a, position[a], strips[a]);
    if (part) {
      for (size_t t = 0; t < tasks.size(); ++t)
        spans[t] = tasks[t].is_final() ? intersect(spans[t], (*part)[a]) : Interval{};
      spans = with_sources(graph, tasks, a, std::move(spans));
    }
    for (size_t t = 0; t < tasks.size(); ++t) result[t][a] = spans[t];
  }
  return result;
}

std::vector<Pass> make_passes(const Graph& graph, std::span<const Box> regions) {
  const std::vector<int> stages = stages_of(graph);
  const int last = std::ranges::max(stages);
  std::vector<Pass> passes;
  for (int stage = 0; stage <= last; ++stage) {
    std::vector<Task> finals;
    std::vector<int> globals;
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      const Graph::Node& node = graph.nodes[i];
      const bool pools = node.as<GlobalPool>() != nullptr;
      if (pools && stages[i] == stage + 1) {
        finals.push_back({.kind = Task::Kind::reduce,
                          .node = i,
                          .domain = Box::of(graph.nodes[node.inputs[0]].extent)});
      }
      if (!pools && node.global && stages[i] == stage) globals.push_back(i);
    }
    for (int i = 0; stage == last && i < std::ssize(graph.outputs); ++i) {
      finals.push_back(
          {.kind = Task::Kind::emit, .node = graph.outputs[i], .output = i, .domain = regions[i]});
    }
    passes.push_back(pass_for(graph, finals));
    passes.back().globals = std::move(globals);
  }
  return passes;
}

}  // namespace tilewise
