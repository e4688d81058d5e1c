#include "plan/planner.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "plan/steps.hpp"

namespace tilewise {
namespace {

// Steps of an image are multiples of Winograd's four rows.
const std::vector<Pace> kImagePaces = {{4, 4}, {8, 4}, {16, 4}, {16, 8}, {16, 16}, {32, 32}};
const std::vector<Pace> kVolumePaces = {{1, 1}, {2, 1}, {4, 2}};

// Narrower strips would be almost all border.
constexpr Index kNarrowestImageStrip = 32;
constexpr Index kNarrowestVolumeStrip = 8;
constexpr Index kMostStripsAcross = 4096;

// Thin loads would fetch a rotated source many times over.
constexpr Index kLoadRowsPerStep = 4;
constexpr int kMostChannelsForThickLoads = 8;

// To save memory, layers give up their faster methods, those with the most prepared bytes first.
constexpr Index kPreparedLimits[] = {Pace::kEndless, 32 * kMiB, 16 * kMiB, 8 * kMiB, 2 * kMiB, 0};

constexpr double kCopiedBytesPerSecond = 8e9;
constexpr double kFreshBytesPerSecond = 1e9;  // Memory that the kernel must first map and clear.
constexpr Index kCacheLine = 64;

void set_pace(const Graph& graph, Pass& pass, const Pace& pace) {
  const int axis = graph.sweep_axis();
  for (Task& task : pass.tasks) {
    const Graph::Node& node =
        graph.nodes[task.kind == Task::Kind::reduce ? graph.nodes[task.node].inputs[0] : task.node];
    const double share = std::min(1 / node.stride[axis], 1.0);
    Index rows = round_up(std::max<Index>(std::llround(static_cast<double>(pace.top) * share), 1),
                          pace.floor);
    if (task.kind == Task::Kind::load && graph.rank == 2 &&
        node.channels <= kMostChannelsForThickLoads) {
      rows *= kLoadRowsPerStep;
    }
    task.step_rows = std::clamp<Index>(task.domain[axis].size(), 1, rows);
  }
  size_rings(graph, pass);
}

Index row_bytes(const Graph& graph, const Task& task, int batch) {
  return task.pixels_per_row(graph.sweep_axis()) * graph.nodes[task.node].channels * batch *
         Index{sizeof(float)};
}

}  // namespace

Index ring_bytes(const Graph& graph, const Task& task, int batch) {
  return round_up(task.ring_rows * row_bytes(graph, task, batch), kCacheLine);
}

Index staging_bytes(const Graph& graph, const Task& task, int batch) {
  const bool crosses = task.kind == Task::Kind::load || task.kind == Task::Kind::emit;
  return crosses ? task.step_rows * row_bytes(graph, task, batch) : 0;
}

Planner::Planner(const Graph& graph, PlanRequest request, Device& device)
    : graph_(graph), request_(std::move(request)) {
  for (const Graph::Node& node : graph.nodes) {
    methods_.push_back(node.op
                           ? device.methods({*node.op, node.extent, node.channels, request_.batch})
                           : std::vector<Method>());
  }
  if (request_.paces.empty()) request_.paces = graph.rank == 3 ? kVolumePaces : kImagePaces;
  const Index narrowest = graph.rank == 3 ? kNarrowestVolumeStrip : kNarrowestImageStrip;
  for (Pass& pass : make_passes(graph, request_.regions)) {
    const Task& leader = pass.tasks[pass.leader];
    const Graph::Node& node =
        graph.nodes[leader.kind == Task::Kind::emit ? leader.node
                                                    : graph.nodes[leader.node].inputs[0]];
    for (const int a : kAxes) {
      const Index least =
          std::max<Index>(std::llround(static_cast<double>(narrowest) / node.stride[a]),
                          ceil_div(leader.domain[a].size(), kMostStripsAcross));
      pass.grain[a] = round_up(least, leader.kind == Task::Kind::emit ? request_.grain[a] : 1);
    }
    PassOptions& options = passes_.emplace_back();
    for (const Pace& pace : request_.paces) set_pace(graph, options.paced.emplace_back(pass), pace);
  }
}

Box Planner::input_region(int input) const {
  Box region;
  for (const PassOptions& options : passes_) {
    for (const Task& task : options.paced.front().tasks) {
      if (task.kind != Task::Kind::load || task.node != input) continue;
      for (const int a : kAxes) region[a] = hull(region[a], task.domain[a]);
    }
  }
  return region.empty() ? Box::of({1, 1, 1}) : region;
}

Planner::Choice Planner::choose_methods(Index most_prepared) const {
  Choice choice;
  for (size_t node = 0; node < methods_.size(); ++node) {
    const auto seconds = [&](const Method& method) {
      return method.seconds_per_pixel *
                 static_cast<double>(volume(graph_.nodes[node].extent) * request_.batch) +
             static_cast<double>(method.prepared_bytes) / kFreshBytesPerSecond;
    };
    const Method* best = nullptr;
    for (const Method& method : methods_[node]) {
      if (best == nullptr ||
          (method.prepared_bytes <= most_prepared && seconds(method) < seconds(*best)))
        best = &method;
    }
    choice.push_back(best);
  }
  return choice;
}

// What stays allocated through all passes.
Index Planner::fixed_bytes(const Choice& choice, Index& workspace) const {
  Index bytes = 0;
  workspace = 0;
  for (size_t i = 0; i < choice.size(); ++i) {
    if (choice[i] == nullptr) continue;
    bytes += choice[i]->prepared_bytes;
    if (graph_.nodes[i].global)
      bytes += Index{graph_.nodes[i].channels} * request_.batch * Index{sizeof(float)};
    workspace = std::max(workspace, choice[i]->workspace_bytes);
  }
  return bytes + workspace;
}

const Planner::Spans& Planner::spans_of(PassOptions& options, int axis, Index count) const {
  const auto [entry, fresh] = options.spans.try_emplace({axis, count});
  Spans& spans = entry->second;
  if (!fresh) return spans;
  const Pass& pass = options.paced.front();
  spans = {std::vector<Index>(pass.tasks.size()), std::vector<double>(pass.tasks.size())};
  for (Index i = 0; i < count; ++i) {
    const std::vector<Interval> cone = pass.cone(graph_, axis, i, count);
    for (size_t t = 0; t < cone.size(); ++t) {
      spans.widest[t] = std::max(spans.widest[t], cone[t].size());
      spans.total[t] += static_cast<double>(cone[t].size());
    }
  }
  return spans;
}

// Cuts the pass into strips of about this side. Returns its bytes.
Index Planner::cut(PassOptions& options, Pass& pass, Index side) const {
  const Task& leader = pass.tasks[pass.leader];
  for (const int a : kAxes) {
    const Index length = a == graph_.sweep_axis() ? 1 : leader.domain[a].size();
    pass.strips[a] = ceil_div(length, std::max(side, pass.grain[a]));
    const Spans& spans = spans_of(options, a, pass.strips[a]);
    for (size_t t = 0; t < pass.tasks.size(); ++t) pass.tasks[t].widest[a] = spans.widest[t];
  }
  Index bytes = 0;
  for (const Task& task : pass.tasks) {
    bytes += ring_bytes(graph_, task, request_.batch) + staging_bytes(graph_, task, request_.batch);
    if (task.kind == Task::Kind::emit)
      bytes += task.pixels_per_row(graph_.sweep_axis()) * request_.caller_bytes_per_pixel;
  }
  return bytes;
}

Planner::Cost Planner::cost_of(PassOptions& options, const Pass& pass, const Choice& choice) const {
  Cost cost;
  for (size_t t = 0; t < pass.tasks.size(); ++t) {
    const Task& task = pass.tasks[t];
    double pixels = request_.batch;
    for (const int a : kAxes) pixels *= spans_of(options, a, pass.strips[a]).total[t];
    const double bytes = pixels * graph_.nodes[task.node].channels * sizeof(float);
    // The rows that a ring holds beyond a step are, at worst, moved at each step.
    const auto moved_rows =
        static_cast<double>(std::max<Index>(task.window_rows - task.step_rows, 0));
    cost.seconds +=
        bytes * moved_rows / static_cast<double>(task.step_rows) / kCopiedBytesPerSecond +
        static_cast<double>(ring_bytes(graph_, task, request_.batch)) / kFreshBytesPerSecond;
    if (task.kind == Task::Kind::load || task.kind == Task::Kind::emit) {
      cost.seconds += bytes / kFreshBytesPerSecond;
      continue;
    }
    const Index calls =
        volume(pass.strips) * ceil_div(task.domain[graph_.sweep_axis()].size(), task.step_rows);
    cost.arithmetic += pixels * choice[task.node]->seconds_per_pixel;
    cost.seconds += static_cast<double>(calls) * choice[task.node]->seconds_per_call;
  }
  cost.seconds += cost.arithmetic;
  return cost;
}

Index Planner::least_bytes() {
  Index workspace = 0;
  Index largest = 0;
  for (PassOptions& options : passes_) {
    Index least = Pace::kEndless;
    for (Pass& pass : options.paced) least = std::min(least, cut(options, pass, 1));
    largest = std::max(largest, least);
  }
  return fixed_bytes(choose_methods(0), workspace) + largest;
}

std::optional<Schedule> Planner::plan_with(const Choice& choice, Index bytes) {
  Schedule schedule;
  const Index fixed = fixed_bytes(choice, schedule.workspace_bytes);
  double arithmetic = 0;
  double least_arithmetic = 0;
  for (PassOptions& options : passes_) {
    std::optional<Cost> best;
    Index best_bytes = 0;
    Pass& chosen = schedule.passes.emplace_back();
    for (Pass& pass : options.paced) {
      // The widest strips that fit repeat the least.
      Index side = std::ranges::max(pass.tasks[pass.leader].domain.extent());
      while (side > 1 && fixed + cut(options, pass, side) > bytes) side -= ceil_div(side, 16);
      const Index used = fixed + cut(options, pass, side);
      const Cost cost = cost_of(options, pass, choice);
      if (used > bytes || (best && cost.seconds >= best->seconds)) continue;
      best = cost;
      best_bytes = used;
      chosen = pass;
    }
    if (!best) return std::nullopt;
    schedule.seconds += best->seconds;
    schedule.bytes = std::max(schedule.bytes, best_bytes);
    arithmetic += best->arithmetic;
    options.paced.front().strips = {1, 1, 1};
    least_arithmetic += cost_of(options, options.paced.front(), choice).arithmetic;
  }
  schedule.repetition = least_arithmetic > 0 ? arithmetic / least_arithmetic : 1;
  for (const Method* method : choice)
    schedule.algorithms.push_back(method != nullptr ? method->algorithm : Algorithm::direct);
  return schedule;
}

Schedule Planner::plan(Index bytes) {
  std::optional<Schedule> best;
  for (const Index limit : kPreparedLimits) {
    std::optional<Schedule> schedule = plan_with(choose_methods(limit), bytes);
    if (schedule && (!best || schedule->seconds < best->seconds)) best = std::move(schedule);
  }
  ensure(best.has_value(), "the least memory admits a schedule");
  return std::move(*best);
}

}  // namespace tilewise
