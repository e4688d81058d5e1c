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

// Of the memory beyond the least, kept tensors are offered each of these shares.
constexpr double kKeptShares[] = {0, 0.25, 0.5, 0.75, 0.9, 0.97};

constexpr double kFreshBytesPerSecond = 2e9;  // Memory that the kernel must first map and clear.
constexpr double kCacheBytes = 12 * kMiB;
// Strips are halved for as long as that leaves no more than this share of the time.
constexpr double kWorthNarrowing = 1.02;
constexpr Index kCacheLine = 64;

void set_pace(const Graph& graph, Pass& pass, const Pace& pace) {
  const int axis = graph.sweep_axis();
  for (Task& task : pass.tasks) {
    const Graph::Node& node = graph.nodes[task.rows_of(graph)];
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

Index bytes_of(const Graph& graph, const Pass& pass, int batch) {
  Index bytes = pass.host_bytes;
  for (const Task& task : pass.tasks) bytes += ring_bytes(graph, task, batch);
  return bytes;
}

// Bytes a second, for the tasks that only move pixels.
double speed_of(const Task& task) {
  if (task.in_place) return kMemorySpeed;
  if (task.kind == Task::Kind::keep) return kScratchWriteSpeed;
  return task.kind == Task::Kind::fetch ? kScratchReadSpeed : kLoadSpeed;
}

}  // namespace

Index ring_bytes(const Graph& graph, const Task& task, int batch) {
  return round_up(task.ring_rows * row_bytes(graph, task, batch), kCacheLine);
}

Index staging_bytes(const Graph& graph, const Task& task, int batch) {
  return task.is_staged() ? task.step_rows * row_bytes(graph, task, batch) : 0;
}

Planner::Planner(const Graph& graph, PlanRequest request, Device& device)
    : graph_(graph), request_(std::move(request)) {
  for (const Graph::Node& node : graph.nodes) {
    methods_.push_back(
        node.op ? device.methods({*node.op, node.extent, node.channels, request_.goal.batch})
                : std::vector<Method>());
  }
  if (request_.paces.empty()) request_.paces = graph.rank == 3 ? kVolumePaces : kImagePaces;
  const Choice fastest = choose_methods(Pace::kEndless);
  for (int node = 0; node < std::ssize(fastest); ++node) {
    const auto pixels = static_cast<double>(volume(graph.nodes[node].extent) * request_.goal.batch);
    const auto bytes = static_cast<double>(whole_bytes(graph, node, request_.goal.batch));
    seconds_.push_back(fastest[node] != nullptr ? pixels * fastest[node]->seconds_per_pixel
                                                : bytes / kLoadSpeed);
  }
}

Planner::Route& Planner::route_for(Index memory) {
  const Goal& goal = request_.goal;
  std::vector<Kept> kept = choose_kept(graph_, goal, seconds_, {memory, request_.scratch_bytes});
  if (const auto known = std::ranges::find(routes_, kept, &Route::kept); known != routes_.end())
    return *known;
  Route& route = routes_.emplace_back(std::move(kept));
  for (const Kept& one : route.kept) {
    if (!one.offset) continue;
    route.kept_bytes =
        std::max(route.kept_bytes, *one.offset + whole_bytes(graph_, one.node, goal.batch));
  }
  const Index narrowest = graph_.rank == 3 ? kNarrowestVolumeStrip : kNarrowestImageStrip;
  for (Pass& pass : make_passes(graph_, goal, route.kept)) {
    const Task& leader = pass.tasks[pass.leader];
    const Graph::Node& node = graph_.nodes[leader.rows_of(graph_)];
    for (const int a : kAxes) {
      const Index least =
          std::max<Index>(std::llround(static_cast<double>(narrowest) / node.stride[a]),
                          ceil_div(leader.domain[a].size(), kMostStripsAcross));
      pass.grain[a] = round_up(least, leader.kind == Task::Kind::emit ? request_.grain[a] : 1);
    }
    PassOptions& options = route.passes.emplace_back();
    for (const Pace& pace : request_.paces)
      set_pace(graph_, options.paced.emplace_back(pass), pace);
  }
  return route;
}

Box Planner::input_region(int input) {
  const Route& route = route_for(0);
  if (route.passes.size() > 1) return Box::of(graph_.nodes[input].extent);
  for (const Task& task : route.passes.front().paced.front().tasks) {
    if (task.node == input && !task.is_final() && !task.domain.empty()) return task.domain;
  }
  return Box::of({1, 1, 1});
}

Planner::Choice Planner::choose_methods(Index most_prepared) const {
  Choice choice;
  for (size_t node = 0; node < methods_.size(); ++node) {
    const auto seconds = [&](const Method& method) {
      return method.seconds_per_pixel *
                 static_cast<double>(volume(graph_.nodes[node].extent) * request_.goal.batch) +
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
      bytes += Index{graph_.nodes[i].channels} * request_.goal.batch * Index{sizeof(float)};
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
  pass.host_bytes = 0;
  for (const Task& task : pass.tasks) {
    pass.host_bytes += staging_bytes(graph_, task, request_.goal.batch);
    if (task.kind == Task::Kind::emit)
      pass.host_bytes += task.pixels_per_row(graph_.sweep_axis()) * request_.caller_bytes_per_pixel;
  }
  return bytes_of(graph_, pass, request_.goal.batch);
}

Planner::Cost Planner::cost_of(PassOptions& options, const Pass& pass, const Choice& choice) const {
  const int batch = request_.goal.batch;
  const auto ring_memory = static_cast<double>(bytes_of(graph_, pass, batch));
  const double missed = std::max(1 - kCacheBytes / ring_memory, 0.0);
  Cost cost = {ring_memory / kFreshBytesPerSecond};
  for (size_t t = 0; t < pass.tasks.size(); ++t) {
    const Task& task = pass.tasks[t];
    double pixels = batch;
    for (const int a : kAxes) pixels *= spans_of(options, a, pass.strips[a]).total[t];
    const double bytes = pixels * graph_.nodes[task.rows_of(graph_)].channels * sizeof(float);
    if (task.ring_rows > 0) {
      // The rows that a ring holds beyond a step are, at worst, moved at each step.
      const auto moved = static_cast<double>(std::max<Index>(task.window_rows - task.step_rows, 0));
      cost.seconds += bytes * (moved / static_cast<double>(task.step_rows) + missed) / kMemorySpeed;
    }
    if (task.kind != Task::Kind::compute && task.kind != Task::Kind::reduce) {
      cost.seconds += bytes / speed_of(task);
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
  for (PassOptions& options : route_for(0).passes) {
    Index least = Pace::kEndless;
    for (Pass& pass : options.paced) least = std::min(least, cut(options, pass, 1));
    largest = std::max(largest, least);
  }
  return fixed_bytes(choose_methods(0), workspace) + largest;
}

// Wide strips repeat less, and narrow ones stay in the cache.
std::optional<Planner::Cost> Planner::fit(PassOptions& options, const Choice& choice, Index bytes,
                                          Pass& chosen) const {
  std::optional<Cost> best;
  for (Pass& pass : options.paced) {
    const Task& leader = pass.tasks[pass.leader];
    const double widest = static_cast<double>(request_.widest_strip) /
                          graph_.nodes[leader.rows_of(graph_)].stride[kX];
    const auto longest = static_cast<double>(std::ranges::max(leader.domain.extent()));
    auto side = static_cast<Index>(std::clamp(widest, 1.0, longest));
    while (side > 1 && cut(options, pass, side) > bytes) side -= ceil_div(side, 16);
    for (double wider = HUGE_VAL; side > 0 && cut(options, pass, side) <= bytes; side /= 2) {
      const Cost cost = cost_of(options, pass, choice);
      if (cost.seconds > kWorthNarrowing * wider) break;
      wider = cost.seconds;
      if (best && cost.seconds >= best->seconds) continue;
      best = cost;
      chosen = pass;
    }
  }
  return best;
}

std::optional<Schedule> Planner::plan_with(Route& route, const Choice& choice, Index bytes) const {
  Schedule schedule{.kept = route.kept, .kept_bytes = route.kept_bytes};
  const Index fixed = fixed_bytes(choice, schedule.workspace_bytes) + route.kept_bytes;
  schedule.seconds = static_cast<double>(fixed) / kFreshBytesPerSecond;
  double arithmetic = 0;
  double least_arithmetic = 0;
  for (PassOptions& options : route.passes) {
    Pass& chosen = schedule.passes.emplace_back();
    const std::optional<Cost> cost = fit(options, choice, bytes - fixed, chosen);
    if (!cost) return std::nullopt;
    schedule.seconds += cost->seconds;
    schedule.sweep_bytes =
        std::max(schedule.sweep_bytes, bytes_of(graph_, chosen, request_.goal.batch));
    arithmetic += cost->arithmetic;
    options.paced.front().strips = {1, 1, 1};
    least_arithmetic += cost_of(options, options.paced.front(), choice).arithmetic;
  }
  schedule.bytes = fixed + schedule.sweep_bytes;
  schedule.repetition = least_arithmetic > 0 ? arithmetic / least_arithmetic : 1;
  for (const Method* method : choice)
    schedule.algorithms.push_back(method != nullptr ? method->algorithm : Algorithm::direct);
  return schedule;
}

Schedule Planner::plan(Index bytes) {
  const auto spare = static_cast<double>(bytes - least_bytes());
  std::vector<Route*> routes;
  for (const double share : kKeptShares) {
    Route* route = &route_for(static_cast<Index>(share * spare));
    if (std::ranges::count(routes, route) == 0) routes.push_back(route);
  }
  std::optional<Schedule> best;
  Choice last;
  for (const Index limit : kPreparedLimits) {
    Choice choice = choose_methods(limit);
    if (choice == last) continue;
    for (Route* route : routes) {
      std::optional<Schedule> schedule = plan_with(*route, choice, bytes);
      if (schedule && (!best || schedule->seconds < best->seconds)) best = std::move(schedule);
    }
    last = std::move(choice);
  }
  ensure(best.has_value(), "the least memory admits a schedule");
  return std::move(*best);
}

}  // namespace tilewise
