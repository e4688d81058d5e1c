#include "plan/steps.hpp"

#include <bit>
#include <cmath>

namespace tilewise {

StepIterator::StepIterator(const Graph& graph, const Pass& pass)
    : graph_(graph), pass_(pass), axis_(graph.sweep_axis()), consumers_(pass.tasks.size()) {
  for (int t = 0; t < std::ssize(pass.tasks); ++t) {
    const Task& task = pass.tasks[t];
    done_.push_back(all_rows(t).begin);
    if (task.is_final()) finals_.push_back(t);
    for (size_t i = 0; i < task.sources.size(); ++i) {
      if (task.sources[i] != Task::kGlobal) consumers_[task.sources[i]].push_back({t, i});
    }
  }
}

std::optional<TaskStep> StepIterator::next() {
  if (needs_.empty()) {
    const std::optional<Need> need = next_final();
    if (!need) return std::nullopt;
    needs_.push_back(*need);
  }
  while (const std::optional<Need> need = missing_input(needs_.back())) needs_.push_back(*need);
  const auto [task, end] = needs_.back();
  needs_.pop_back();
  const TaskStep step = {task, {done_[task], end}, keep_from(task)};
  done_[task] = end;
  return step;
}

bool StepIterator::is_period() const {
  if (mark_.empty()) return false;
  const auto moved = [&](int task) { return done_[task] - mark_[task]; };
  for (int t = 0; t < std::ssize(done_); ++t) {
    const Task& task = pass_.tasks[t];
    if (moved(t) == 0) return false;
    for (size_t i = 0; i < task.sources.size(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      const Index by = moved(task.sources[i]);
      if (done_[t] == all_rows(t).end ||
          !is_shift_invariant(graph_, task, i, done_[t], moved(t), by))
        return false;
    }
  }
  const int first = finals_.front();
  return std::ranges::all_of(finals_, [&](int t) {
    return moved(t) * all_rows(first).size() == moved(first) * all_rows(t).size();
  });
}

void StepIterator::skip_repeats() {
  constexpr Index kLastPeriods = 2;
  if (!needs_.empty()) return;
  const auto tasks = static_cast<int>(done_.size());
  if (is_period()) {
    Index periods = all_rows(0).size();
    for (int t = 0; t < tasks; ++t)
      periods =
          std::min(periods, (all_rows(t).end - done_[t]) / (done_[t] - mark_[t]) - kLastPeriods);
    for (int t = 0; t < tasks && periods > 0; ++t) done_[t] += periods * (done_[t] - mark_[t]);
    mark_.clear();
  } else if (std::has_single_bit(++final_steps_)) {
    mark_ = done_;
    for (int t = 0; t < tasks; ++t) {
      if (keep_from(t) <= all_rows(t).begin) mark_.clear();  // Its readers are still at the edge.
    }
  }
}

// A final task goes as soon as it has its rows. If none has, it is the one whose step ends first.
// Both keep the rings that they share short.
std::optional<StepIterator::Need> StepIterator::next_final() const {
  std::optional<Need> first;
  double least = HUGE_VAL;
  for (const int t : finals_) {
    const Interval all = all_rows(t);
    if (done_[t] == all.end) continue;
    const Need need = {t, std::min(done_[t] + pass_.tasks[t].step_rows, all.end)};
    if (!missing_input(need)) return need;
    const double share =
        static_cast<double>(need.end - all.begin) / static_cast<double>(all.size());
    if (share < least) first = need;
    least = std::min(least, share);
  }
  return first;
}

std::optional<StepIterator::Need> StepIterator::missing_input(const Need& need) const {
  // The latest source goes first: it is the long branch, which a skip connection then follows.
  const Task& task = pass_.tasks[need.task];
  std::optional<Need> missing;
  for (size_t i = 0; i < task.sources.size(); ++i) {
    const int source = task.sources[i];
    if (source == Task::kGlobal || (missing && source < missing->task)) continue;
    const Interval rows = required_region(graph_, task, i, axis_, {done_[need.task], need.end});
    if (!rows.empty() && done_[source] < rows.end) missing = Need{source, rows.end};
  }
  if (!missing) return missing;

  // A task's first step is cut so that a later one ends just where its reader needs it to. As both
  // then advance evenly, no step runs ahead, and the lag of a skip stays near the receptive field.
  const Interval all = all_rows(missing->task);
  const Index step = pass_.tasks[missing->task].step_rows;
  const Index done = done_[missing->task];
  const Index rows = done == all.begin ? (missing->end - done - 1) % step + 1 : step;
  return Need{missing->task, std::min(done + rows, all.end)};
}

Index StepIterator::keep_from(int task) const {
  Index first = done_[task];
  for (const auto [reader, input] : consumers_[task]) {
    const Interval rest = required_region(graph_, pass_.tasks[reader], input, axis_,
                                          {done_[reader], all_rows(reader).end});
    if (!rest.empty()) first = std::min(first, rest.begin);
  }
  return first;
}

// Simulates the pass, and notes the most rows of each tensor that are in use at once. See
// runtime/ring_buffer.hpp for how a ring wraps, and so for why these sizes suffice.
//
// Take a tensor that is written 4 rows at a time, for a 3x3 convolution with the same step. That
// reads a window of 6 rows. At most 2 rows are in use before a write and 6 after it. A wrap copies
// up to 5 rows, which covers those 2, so the ring needs 6 rows. If a skip connection lags by 10
// more rows, 12 are in use before a write. The ring then needs those 16 live rows, the 5 that are
// copied, and a gap of up to 3 at the end of a lap: 24 in all.
void size_rings(const Graph& graph, RingSizing how, Pass& pass) {
  constexpr int kSimulatedSteps = 4;
  struct PeakRows {
    Index live = 0;         // Rows in use just after a step.
    Index live_before = 0;  // Rows in use just before one.
    Index steps = 0;
  };
  std::vector<PeakRows> peaks(pass.tasks.size());
  const int axis = graph.sweep_axis();
  for (Task& task : pass.tasks) task.window_rows = 1;
  StepIterator steps(graph, pass);
  auto unfinished =
      std::ranges::count_if(pass.tasks, [](const Task& task) { return !task.domain.empty(); });
  while (how == RingSizing::exact || unfinished > 0) {
    const std::optional<TaskStep> step = steps.next();
    if (!step) break;
    PeakRows& peak = peaks[step->task];
    const bool ends = step->rows.end == pass.tasks[step->task].domain[axis].end;
    ++peak.steps;
    if (peak.steps == kSimulatedSteps || (ends && peak.steps < kSimulatedSteps)) --unfinished;
    peak.live = std::max(peak.live, step->rows.end - step->keep_from);
    peak.live_before = std::max(peak.live_before, step->rows.begin - step->keep_from);
    const Task& task = pass.tasks[step->task];
    for (size_t i = 0; i < task.sources.size(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      Index& window = pass.tasks[task.sources[i]].window_rows;
      window = std::max(window, required_region(graph, task, i, axis, step->rows).size());
    }
    steps.skip_repeats();
  }
  for (size_t t = 0; t < peaks.size(); ++t) {
    Task& task = pass.tasks[t];
    const Index carried = task.window_rows - 1;
    const Index rows =
        peaks[t].live + (peaks[t].live_before <= carried ? 0 : carried + task.step_rows - 1);
    task.ring_rows =
        task.is_final() || task.in_place ? 0 : std::min(rows, task.domain[axis].size());
  }
}

}  // namespace tilewise
