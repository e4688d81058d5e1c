#include "plan/sweeps.hpp"

#include <cmath>

#include "plan/pass_cost.hpp"
#include "plan/steps.hpp"

namespace tilewise {
namespace {

// Narrower strips would be almost all border.
constexpr double kNarrowestImageStrip = 32;
constexpr double kNarrowestVolumeStrip = 8;
constexpr Index kMostStripsAcross = 4096;
constexpr Index kSampledStrips = 4;
constexpr Index kWidthsPerHalving = 4;

void set_seconds(const Workload& work, const PlanRequest& request, Pass& pass) {
  const double in_turn = work.seconds_in_turn(request.threads);
  const bool divided = pass.crew.layers < request.threads;
  pass.seconds = divided ? work.seconds(pass.crew, request.threads) : in_turn;
  pass.overlap_seconds = in_turn - pass.seconds;
}

}  // namespace

Sweeps::Sweeps(const Graph& graph, const PlanRequest& request, Pass pass)
    : graph_(graph), request_(request), pass_(std::move(pass)) {
  const Task& leader = pass_.tasks[pass_.leader];
  const Graph::Node& node = graph.nodes[leader.rows_of(graph)];
  const double narrowest = graph.rank == 3 ? kNarrowestVolumeStrip : kNarrowestImageStrip;
  Index longest = 1;
  for (int a = graph.sweep_axis() + 1; a <= kX; ++a) {
    const Index least = std::max<Index>(std::llround(narrowest / node.stride[a]),
                                        ceil_div(leader.domain[a].size(), kMostStripsAcross));
    pass_.grain[a] = round_up(least, leader.kind == Task::Kind::emit ? request.grain[a] : 1);
    longest = std::max(longest, leader.domain[a].size());
  }
  const double widest = static_cast<double>(request.widest_strip) / node.stride[kX];
  for (Index count = 1, side = 0; side != 1; count += ceil_div(count, kWidthsPerHalving)) {
    side = ceil_div(longest, count);
    Extent strips{1, 1, 1};
    for (int a = graph.sweep_axis() + 1; a <= kX; ++a)
      strips[a] = ceil_div(leader.domain[a].size(), std::max(side, pass_.grain[a]));
    const bool narrow_enough = side == 1 || static_cast<double>(side) <= widest;
    if (narrow_enough && (cuts_.empty() || strips != cuts_.back())) cuts_.push_back(strips);
  }
}

const Sweeps::Spans& Sweeps::spans_of(int axis, Index count, bool exact) {
  const Index visited = exact ? count : std::min(count, kSampledStrips);
  const auto [entry, fresh] = spans_.try_emplace({axis, count, visited == count});
  Spans& spans = entry->second;
  if (!fresh) return spans;
  spans = {std::vector<Index>(pass_.tasks.size()), std::vector<double>(pass_.tasks.size())};
  double led = 0;
  for (Index i = 0; i < visited; ++i) {
    const Index strip = (2 * i + 1) * count / (2 * visited);
    const std::vector<Interval> cone = pass_.cone(graph_, axis, strip, count);
    for (size_t t = 0; t < cone.size(); ++t) {
      spans.widest[t] = std::max(spans.widest[t], cone[t].size());
      spans.total[t] += static_cast<double>(cone[t].size());
    }
    led += static_cast<double>(cone[pass_.leader].size());
  }
  const double scale = static_cast<double>(pass_.tasks[pass_.leader].domain[axis].size()) / led;
  for (size_t t = 0; t < spans.total.size() && visited < count; ++t)
    spans.total[t] =
        std::max(spans.total[t] * scale, static_cast<double>(pass_.tasks[t].domain[axis].size()));
  return spans;
}

// A ring is at least as long as its own step, and as what one step of a reader needs.
void Sweeps::set_pace(const Pace& pace, Pass& pass) const {
  const int axis = graph_.sweep_axis();
  for (size_t t = 0; t < pace.size(); ++t) {
    Task& task = pass.tasks[t];
    task.step_rows = pace[t];
    task.window_rows = task.shared_rows = 0;
    const Interval all = task.domain[axis];
    const Index first = all.begin + (all.size() - pace[t]) / 2;
    for (size_t i = 0; i < task.sources.size() && !all.empty(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      const Interval window = needed(graph_, task, i, axis, {first, first + pace[t]});
      const Interval next =
          needed(graph_, task, i, axis, intersect({first + pace[t], all.end}, all));
      Task& source = pass.tasks[task.sources[i]];
      source.window_rows = std::max(source.window_rows, window.size());
      source.shared_rows = std::max(source.shared_rows, intersect(window, next).size());
    }
  }
  for (Task& task : pass.tasks)
    task.ring_rows =
        task.is_final() || task.in_place ? 0 : std::max(task.step_rows, task.window_rows);
}

void Sweeps::cut(const Extent& strips, bool exact, Pass& pass) {
  pass.strips = strips;
  for (size_t t = 0; t < pass.tasks.size() && !exact; ++t) pass.tasks[t].pixels = 1;
  for (const int a : kAxes) {
    const Spans& spans = spans_of(a, strips[a], exact);
    for (size_t t = 0; t < pass.tasks.size(); ++t) {
      pass.tasks[t].widest[a] = spans.widest[t];
      if (!exact) pass.tasks[t].pixels *= spans.total[t];
    }
  }
}

const Sweeps::Ways& Sweeps::ways_for(const Choice& choice) {
  const auto [entry, fresh] = ways_.try_emplace(&choice);
  Ways& ways = entry->second;
  if (!fresh) return ways;
  ways.paces = paces_for(graph_, request_, pass_, choice);
  Pass pass = pass_;
  for (size_t pace = 0; pace < ways.paces.size(); ++pace) {
    set_pace(ways.paces[pace], pass);
    for (const Extent& strips : cuts_) {
      cut(strips, false, pass);
      if (!divide_steps(graph_, request_, choice, pass)) continue;
      pass.crew = {.layers = request_.threads};
      count_bytes(graph_, request_, pass);
      const Workload work = time_tasks(graph_, request_, choice, pass);
      ways.list.push_back({work.seconds_in_turn(request_.threads), pass.bytes, pace, strips});
      if (const std::optional<Crew> crew = divide_threads(work, request_.threads))
        ways.list.push_back(
            {work.seconds(*crew, request_.threads), pass.bytes, pace, strips, true});
    }
  }
  std::ranges::stable_sort(ways.list, {}, &Way::seconds);
  return ways;
}

std::optional<Pass> Sweeps::realised(const Choice& choice, const Pace& pace, const Way& way) {
  Pass pass = pass_;
  set_pace(pace, pass);
  cut(way.strips, false, pass);
  if (!divide_steps(graph_, request_, choice, pass)) return std::nullopt;
  pass.crew = {.layers = request_.threads};
  count_bytes(graph_, request_, pass);
  const Workload work = time_tasks(graph_, request_, choice, pass);
  if (way.divided) pass.crew = divide_threads(work, request_.threads).value_or(pass.crew);
  add_queues(graph_, request_, pass, pass.crew);
  set_seconds(work, request_, pass);

  const auto [rings, fresh] = rings_.try_emplace(pace);
  if (fresh) size_rings(graph_, pass);
  for (size_t t = 0; t < pass.tasks.size(); ++t) {
    Task& task = pass.tasks[t];
    if (fresh) rings->second.push_back({task.ring_rows, task.window_rows});
    task.ring_rows = rings->second[t][0];
    task.window_rows = rings->second[t][1];
  }
  cut(way.strips, true, pass);
  if (!divide_steps(graph_, request_, choice, pass)) return std::nullopt;
  count_bytes(graph_, request_, pass);
  return pass;
}

double Sweeps::least_seconds(const Choice& choice) const {
  double seconds = 0;
  for (const Task& task : pass_.tasks) {
    const auto pixels = static_cast<double>(task.domain.volume());
    const double bytes =
        pixels * request_.goal.batch * graph_.nodes[task.node].channels * sizeof(float);
    if (task.kind == Task::Kind::keep) seconds += bytes * seconds_to_keep(request_, task.in_place);
    if (task.kind == Task::Kind::fetch)
      seconds += bytes * seconds_to_fetch(request_, task.in_place);
    if (!task.runs_kernel()) continue;
    seconds +=
        pixels * std::ranges::min(choice.prices[task.node], {}, &Price::least_seconds_per_pixel)
                     ->least_seconds_per_pixel();
  }
  return seconds;
}

double Sweeps::least_seconds(const Choice& choice, Index bytes) {
  for (const Way& way : ways_for(choice).list) {
    if (way.least_bytes <= bytes) return way.seconds;
  }
  return HUGE_VAL;
}

std::optional<Pass> Sweeps::fastest(const Choice& choice, Index bytes) {
  const Ways& ways = ways_for(choice);
  for (const Way& way : ways.list) {
    if (way.least_bytes > bytes) continue;
    std::optional<Pass> pass = realised(choice, ways.paces[way.pace], way);
    if (pass && pass->bytes <= bytes) return pass;
  }
  return std::nullopt;
}

Index Sweeps::least_bytes(const Choice& choice) {
  const Pace shortest = paces_for(graph_, request_, pass_, choice).front();
  const std::optional<Pass> pass = realised(choice, shortest, {.strips = cuts_.back()});
  Pass bound = pass_;
  set_pace(shortest, bound);
  cut(cuts_.back(), false, bound);
  count_bytes(graph_, request_, bound);
  return pass ? std::max(pass->bytes, bound.bytes) : kEndless;
}

}  // namespace tilewise
