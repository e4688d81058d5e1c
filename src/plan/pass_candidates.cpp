#include "plan/pass_candidates.hpp"

#include <cmath>

#include "plan/groups.hpp"

namespace tilewise {
namespace {

// Narrower strips would be almost all halo.
constexpr double kNarrowestImageStrip = 32;
constexpr double kNarrowestVolumeStrip = 8;
constexpr Index kMostStripsAcross = 4096;
constexpr Index kSampledStrips = 4;
constexpr Index kWidthsPerHalving = 4;

// These include the overhead of their allocations.
constexpr Index kBytesPerCandidate = 96;
constexpr Index kBytesPerTask = sizeof(Task) + 160;

void set_seconds(const Workload& work, const PlanRequest& request, Pass& pass) {
  pass.seconds = work.seconds(pass.thread_split, request.threads);
  pass.overlap_seconds = work.serial_seconds(request.threads) - pass.seconds;
}

std::vector<std::array<Index, 2>> windows_at(const Graph& graph, const Pass& pass,
                                             const StepSizes& step_sizes) {
  const int axis = graph.sweep_axis();
  std::vector<std::array<Index, 2>> windows(step_sizes.size());
  for (size_t t = 0; t < step_sizes.size(); ++t) {
    const Task& task = pass.tasks[t];
    const Interval all = task.domain[axis];
    const Index first = all.begin + (all.size() - step_sizes[t]) / 2;
    for (size_t i = 0; i < task.sources.size() && !all.empty(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      const Interval window = required_region(graph, task, i, axis, {first, first + step_sizes[t]});
      const Interval next =
          required_region(graph, task, i, axis, intersect({first + step_sizes[t], all.end}, all));
      auto& [rows, shared] = windows[task.sources[i]];
      rows = std::max(rows, window.size());
      shared = std::max(shared, intersect(window, next).size());
    }
  }
  return windows;
}

}  // namespace

PassCandidates::PassCandidates(const Graph& graph, const PlanRequest& request, Pass pass)
    : graph_(graph), request_(request), pass_(std::move(pass)) {
  for (Task& task : pass_.tasks) task.pixels = static_cast<double>(task.domain.volume());
  const Task& leader = pass_.tasks[pass_.leader];
  const Graph::Node& node = graph.nodes[leader.rows_of(graph)];
  const double narrowest = graph.rank == 3 ? kNarrowestVolumeStrip : kNarrowestImageStrip;
  Index longest = 1;
  for (int a = graph.sweep_axis() + 1; a <= kX; ++a) {
    const Index least = std::max<Index>(std::llround(narrowest / node.stride[a]),
                                        ceil_div(leader.domain[a].size(), kMostStripsAcross));
    pass_.alignment[a] =
        round_up(least, leader.kind == Task::Kind::emit ? request.alignment[a] : 1);
    longest = std::max(longest, leader.domain[a].size());
  }
  const double widest = static_cast<double>(request.max_strip_width) / node.stride[kX];
  for (Index count = 1, side = 0; side != 1; count += ceil_div(count, kWidthsPerHalving)) {
    side = ceil_div(longest, count);
    Extent strips{1, 1, 1};
    for (int a = graph.sweep_axis() + 1; a <= kX; ++a)
      strips[a] =
          std::max<Index>(ceil_div(leader.domain[a].size(), std::max(side, pass_.alignment[a])), 1);
    const bool narrow_enough = side == 1 || static_cast<double>(side) <= widest;
    if (narrow_enough && (cuts_.empty() || strips != cuts_.back())) cuts_.push_back(strips);
  }
}

const PassCandidates::Spans& PassCandidates::spans_of(CandidateSet& set, int axis, Index count,
                                                      bool exact) const {
  const Index visited = exact ? count : std::min(count, kSampledStrips);
  const auto [entry, fresh] = set.layout->spans.try_emplace({axis, count, visited == count});
  Spans& spans = entry->second;
  if (!fresh) return spans;
  spans = {std::vector<Index>(set.pass.tasks.size()), std::vector<double>(set.pass.tasks.size())};
  double led = 0;
  for (Index i = 0; i < visited; ++i) {
    const Index strip = (2 * i + 1) * count / (2 * visited);
    const std::vector<Interval> bounds = set.pass.strip_bounds(graph_, axis, strip, count);
    for (size_t t = 0; t < bounds.size(); ++t) {
      spans.widest[t] = std::max(spans.widest[t], bounds[t].size());
      spans.total[t] += static_cast<double>(bounds[t].size());
    }
    led += static_cast<double>(bounds[set.pass.leader].size());
  }
  const double scale =
      static_cast<double>(set.pass.tasks[set.pass.leader].domain[axis].size()) / led;
  for (size_t t = 0; t < spans.total.size() && visited < count; ++t)
    spans.total[t] = std::max(spans.total[t] * scale,
                              static_cast<double>(set.pass.tasks[t].domain[axis].size()));
  return spans;
}

// A ring is at least as long as its own step, and as what one step of a reader needs.
void PassCandidates::set_step_sizes(CandidateSet& set, const StepSizes& step_sizes,
                                    Pass& pass) const {
  const auto [windows, fresh] = set.layout->windows.try_emplace(step_sizes);
  if (fresh) windows->second = windows_at(graph_, pass, step_sizes);
  for (size_t t = 0; t < step_sizes.size(); ++t) {
    Task& task = pass.tasks[t];
    task.step_rows = step_sizes[t];
    task.window_rows = windows->second[t][0];
    task.shared_rows = windows->second[t][1];
    task.ring_rows =
        task.is_final() || task.in_place ? 0 : std::max(task.step_rows, task.window_rows);
  }
}

void PassCandidates::cut(CandidateSet& set, const Extent& strips, bool exact, Pass& pass) const {
  pass.strips = strips;
  for (size_t t = 0; t < pass.tasks.size() && !exact; ++t) pass.tasks[t].pixels = 1;
  for (const int a : kAxes) {
    const Spans& spans = spans_of(set, a, strips[a], exact);
    for (size_t t = 0; t < pass.tasks.size(); ++t) {
      pass.tasks[t].max_extent[a] = spans.widest[t];
      if (!exact) pass.tasks[t].pixels *= spans.total[t];
    }
  }
}

PassCandidates::CandidateSet& PassCandidates::candidates_for(const AlgorithmSet& algorithm_set) {
  const auto [entry, fresh] = candidates_.try_emplace(&algorithm_set);
  CandidateSet& candidates = entry->second;
  if (!fresh) return candidates;
  if (algorithm_set.has_groups && !grouped_)
    grouped_ = {with_groups(graph_, request_, *grouping_set_, pass_)};
  const std::optional<Pass> grouped =
      algorithm_set.has_groups ? with_algorithms(graph_, request_, algorithm_set, grouped_->pass)
                               : std::nullopt;
  candidates.layout = grouped ? &*grouped_ : &plain_;
  Pass pass = candidates.pass = grouped.value_or(pass_);
  candidates.step_size_options = candidate_step_sizes(graph_, request_, pass, algorithm_set);
  set_step_sizes(candidates, candidates.step_size_options.front(), pass);
  for (const Extent& strips : cuts_) {
    cut(candidates, strips, false, pass);
    count_bytes(graph_, request_, pass);
    candidates.list.emplace(min_seconds(algorithm_set, pass),
                            Candidate{pass.bytes, 0, strips, false, false});
  }
  held_bytes_ += std::ssize(cuts_) * kBytesPerCandidate;
  for (const Task& task : pass.tasks) {
    held_bytes_ += (1 + (task.group ? std::ssize(task.group->tasks) : 0)) * kBytesPerTask +
                   std::ssize(candidates.step_size_options) * Index{sizeof(Index)};
  }
  return candidates;
}

void PassCandidates::forget() {
  candidates_.clear();
  held_bytes_ = 0;
}

void PassCandidates::estimate_cost(const AlgorithmSet& algorithm_set, double bound,
                                   const Extent& strips) {
  request_.check_cancelled();
  CandidateSet& candidates = candidates_for(algorithm_set);
  const int threads = request_.threads;
  Pass pass = candidates.pass;
  cut(candidates, strips, false, pass);
  const Index listed = std::ssize(candidates.list);
  for (size_t step_sizes = 0; step_sizes < candidates.step_size_options.size(); ++step_sizes) {
    set_step_sizes(candidates, candidates.step_size_options[step_sizes], pass);
    if (!split_steps(graph_, request_, algorithm_set, pass)) continue;
    count_bytes(graph_, request_, pass);
    const Workload work = time_tasks(graph_, request_, algorithm_set, pass);
    candidates.list.emplace(std::max(work.seconds({.layers = threads}, threads), bound),
                            Candidate{pass.bytes, step_sizes, strips});
    if (const std::optional<ThreadSplit> split = divide_threads(work, threads))
      candidates.list.emplace(std::max(work.seconds(*split, threads), bound),
                              Candidate{pass.bytes, step_sizes, strips, true});
  }
  held_bytes_ += (std::ssize(candidates.list) - listed) * kBytesPerCandidate;
}

PassCandidates::CandidateQueue::iterator PassCandidates::next_candidate(
    const AlgorithmSet& algorithm_set, Index bytes, CandidateQueue::iterator from) {
  CandidateQueue& list = candidates_for(algorithm_set).list;
  while (from != list.end() && (from->second.min_bytes > bytes || !from->second.is_costed)) {
    const bool fits = from->second.min_bytes <= bytes;
    if (fits) estimate_cost(algorithm_set, from->first, from->second.strips);
    from = fits ? list.erase(from) : std::next(from);
  }
  return from;
}

std::optional<Pass> PassCandidates::instantiate(const AlgorithmSet& algorithm_set,
                                                const StepSizes& step_sizes,
                                                const Candidate& candidate, RingSizing how) {
  request_.check_cancelled();
  CandidateSet& candidates = candidates_for(algorithm_set);
  Pass pass = candidates.pass;
  set_step_sizes(candidates, step_sizes, pass);
  cut(candidates, candidate.strips, false, pass);
  if (!split_steps(graph_, request_, algorithm_set, pass)) return std::nullopt;
  pass.thread_split = {.layers = request_.threads};
  count_bytes(graph_, request_, pass);
  const Workload work = time_tasks(graph_, request_, algorithm_set, pass);
  if (candidate.splits_threads)
    pass.thread_split = divide_threads(work, request_.threads).value_or(pass.thread_split);
  add_queues(graph_, request_, pass, pass.thread_split);
  set_seconds(work, request_, pass);

  const auto [rings, fresh] = candidates.layout->rings.try_emplace({step_sizes, how});
  if (fresh) size_rings(graph_, how, pass);
  for (size_t t = 0; t < pass.tasks.size(); ++t) {
    Task& task = pass.tasks[t];
    if (fresh) rings->second.push_back({task.ring_rows, task.window_rows});
    task.ring_rows = rings->second[t][0];
    task.window_rows = rings->second[t][1];
  }
  cut(candidates, candidate.strips, true, pass);
  if (!split_steps(graph_, request_, algorithm_set, pass)) return std::nullopt;
  count_bytes(graph_, request_, pass);
  return pass;
}

double PassCandidates::min_seconds(const AlgorithmSet& algorithm_set) const {
  return min_seconds(algorithm_set, pass_);
}

double PassCandidates::min_seconds(const AlgorithmSet& algorithm_set, const Pass& pass) const {
  double seconds = 0;
  for (const Task& task : pass.tasks) {
    const double pixels = task.pixels;
    const double bytes = pixels * request_.wanted.batch * graph_.nodes[task.node].pixel_bytes();
    if (task.kind == Task::Kind::keep) seconds += bytes * seconds_to_keep(request_, task.in_place);
    if (task.kind == Task::Kind::fetch)
      seconds += bytes * seconds_to_fetch(request_, task.in_place);
    if (!task.runs_kernel()) continue;
    for (const Task& layer : task.group ? task.group->layers() : std::span(&task, 1)) {
      const double share = static_cast<double>(layer.domain.volume()) /
                           static_cast<double>(std::max<Index>(task.domain.volume(), 1));
      seconds += share * pixels * algorithm_set.fastest(layer.node).min_seconds_per_pixel();
    }
  }
  return seconds;
}

double PassCandidates::min_seconds(const AlgorithmSet& algorithm_set, Index bytes) {
  CandidateQueue& list = candidates_for(algorithm_set).list;
  const auto candidate = next_candidate(algorithm_set, bytes, list.begin());
  return candidate != list.end() ? candidate->first : HUGE_VAL;
}

std::optional<Pass> PassCandidates::fastest(const AlgorithmSet& algorithm_set, Index bytes,
                                            RingSizing how) {
  CandidateSet& candidates = candidates_for(algorithm_set);
  for (auto at = next_candidate(algorithm_set, bytes, candidates.list.begin());
       at != candidates.list.end(); at = next_candidate(algorithm_set, bytes, std::next(at))) {
    const Candidate& candidate = at->second;
    std::optional<Pass> pass =
        instantiate(algorithm_set, candidates.step_size_options[candidate.step_sizes], candidate,
                    RingSizing::estimated);
    if (pass && pass->bytes <= bytes && how == RingSizing::exact)
      pass = instantiate(algorithm_set, candidates.step_size_options[candidate.step_sizes],
                         candidate, how);
    if (pass && pass->bytes <= bytes) return pass;
  }
  return std::nullopt;
}

Index PassCandidates::min_bytes(const AlgorithmSet& algorithm_set) {
  CandidateSet& candidates = candidates_for(algorithm_set);
  const StepSizes& shortest = candidates.step_size_options.front();
  const std::optional<Pass> pass =
      instantiate(algorithm_set, shortest, {.strips = cuts_.back()}, RingSizing::exact);
  Pass bound = candidates.pass;
  set_step_sizes(candidates, shortest, bound);
  cut(candidates, cuts_.back(), false, bound);
  count_bytes(graph_, request_, bound);
  return pass ? std::max(pass->bytes, bound.bytes) : kUnlimited;
}

}  // namespace tilewise
