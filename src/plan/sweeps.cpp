#include "plan/sweeps.hpp"

#include <cmath>

#include "plan/pass_cost.hpp"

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
  const bool divided = pass.crew.producers > 0 || pass.crew.consumers > 0;
  pass.seconds = divided ? work.seconds(pass.crew, request.threads) : in_turn;
  pass.overlap_seconds = in_turn - pass.seconds;
}

std::vector<std::array<Index, 2>> windows_at(const Graph& graph, const Pass& pass,
                                             const Pace& pace) {
  const int axis = graph.sweep_axis();
  std::vector<std::array<Index, 2>> windows(pace.size());
  for (size_t t = 0; t < pace.size(); ++t) {
    const Task& task = pass.tasks[t];
    const Interval all = task.domain[axis];
    const Index first = all.begin + (all.size() - pace[t]) / 2;
    for (size_t i = 0; i < task.sources.size() && !all.empty(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      const Interval window = needed(graph, task, i, axis, {first, first + pace[t]});
      const Interval next =
          needed(graph, task, i, axis, intersect({first + pace[t], all.end}, all));
      auto& [rows, shared] = windows[task.sources[i]];
      rows = std::max(rows, window.size());
      shared = std::max(shared, intersect(window, next).size());
    }
  }
  return windows;
}

}  // namespace

Sweeps::Sweeps(const Graph& graph, const PlanRequest& request, Pass pass)
    : graph_(graph), request_(request), pass_(std::move(pass)) {
  for (Task& task : pass_.tasks) task.pixels = static_cast<double>(task.domain.volume());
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
      strips[a] =
          std::max<Index>(ceil_div(leader.domain[a].size(), std::max(side, pass_.grain[a])), 1);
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
void Sweeps::set_pace(const Pace& pace, Pass& pass) {
  const auto [windows, fresh] = windows_.try_emplace(pace);
  if (fresh) windows->second = windows_at(graph_, pass, pace);
  for (size_t t = 0; t < pace.size(); ++t) {
    Task& task = pass.tasks[t];
    task.step_rows = pace[t];
    task.window_rows = windows->second[t][0];
    task.shared_rows = windows->second[t][1];
    task.ring_rows =
        task.is_final() || task.in_place ? 0 : std::max(task.step_rows, task.window_rows);
  }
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

Sweeps::Ways& Sweeps::ways_for(const Choice& choice) {
  const auto [entry, fresh] = ways_.try_emplace(&choice);
  Ways& ways = entry->second;
  if (!fresh) return ways;
  ways.paces = paces_for(graph_, request_, pass_, choice);
  Pass pass = pass_;
  set_pace(ways.paces.front(), pass);
  for (const Extent& strips : cuts_) {
    cut(strips, false, pass);
    count_bytes(graph_, request_, pass);
    ways.list.emplace(least_seconds(choice, pass), Way{pass.bytes, 0, strips, false, false});
  }
  return ways;
}

void Sweeps::price(const Choice& choice, double bound, const Extent& strips) {
  request_.check_cancelled();
  Ways& ways = ways_for(choice);
  const int threads = request_.threads;
  Pass pass = pass_;
  cut(strips, false, pass);
  for (size_t pace = 0; pace < ways.paces.size(); ++pace) {
    set_pace(ways.paces[pace], pass);
    if (!divide_steps(graph_, request_, choice, pass)) continue;
    count_bytes(graph_, request_, pass);
    const Workload work = time_tasks(graph_, request_, choice, pass);
    ways.list.emplace(std::max(work.seconds_in_turn(threads), bound),
                      Way{pass.bytes, pace, strips});
    if (const std::optional<Crew> crew = divide_threads(work, threads))
      ways.list.emplace(std::max(work.seconds(*crew, threads), bound),
                        Way{pass.bytes, pace, strips, true});
  }
}

Sweeps::WayList::iterator Sweeps::next_way(const Choice& choice, Index bytes,
                                           WayList::iterator from) {
  WayList& list = ways_for(choice).list;
  while (from != list.end() && (from->second.least_bytes > bytes || !from->second.priced)) {
    const bool fits = from->second.least_bytes <= bytes;
    if (fits) price(choice, from->first, from->second.strips);
    from = fits ? list.erase(from) : std::next(from);
  }
  return from;
}

std::optional<Pass> Sweeps::realised(const Choice& choice, const Pace& pace, const Way& way,
                                     Rings how) {
  request_.check_cancelled();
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

  const auto [rings, fresh] = rings_.try_emplace({pace, how});
  if (fresh) size_rings(graph_, how, pass);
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

double Sweeps::least_seconds(const Choice& choice) const { return least_seconds(choice, pass_); }

double Sweeps::least_seconds(const Choice& choice, const Pass& pass) const {
  double seconds = 0;
  for (const Task& task : pass.tasks) {
    const double pixels = task.pixels;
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
  WayList& list = ways_for(choice).list;
  const auto way = next_way(choice, bytes, list.begin());
  return way != list.end() ? way->first : HUGE_VAL;
}

std::optional<Pass> Sweeps::fastest(const Choice& choice, Index bytes, Rings how) {
  Ways& ways = ways_for(choice);
  for (auto at = next_way(choice, bytes, ways.list.begin()); at != ways.list.end();
       at = next_way(choice, bytes, std::next(at))) {
    const Way& way = at->second;
    std::optional<Pass> pass = realised(choice, ways.paces[way.pace], way, Rings::sketched);
    if (pass && pass->bytes <= bytes && how == Rings::exact)
      pass = realised(choice, ways.paces[way.pace], way, how);
    if (pass && pass->bytes <= bytes) return pass;
  }
  return std::nullopt;
}

Index Sweeps::least_bytes(const Choice& choice) {
  const Pace shortest = paces_for(graph_, request_, pass_, choice).front();
  const std::optional<Pass> pass =
      realised(choice, shortest, {.strips = cuts_.back()}, Rings::exact);
  Pass bound = pass_;
  set_pace(shortest, bound);
  cut(cuts_.back(), false, bound);
  count_bytes(graph_, request_, bound);
  return pass ? std::max(pass->bytes, bound.bytes) : kEndless;
}

}  // namespace tilewise
