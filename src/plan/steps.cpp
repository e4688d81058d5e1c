#include "plan/steps.hpp"

namespace tilewise {

Steps::Steps(const Graph& graph, const Pass& pass)
    : graph_(graph), pass_(pass), axis_(graph.sweep_axis()), readers_(pass.tasks.size()) {
  for (int t = 0; t < std::ssize(pass.tasks); ++t) {
    const Task& task = pass.tasks[t];
    done_.push_back(all_rows(t).begin);
    if (task.is_final()) finals_.push_back(t);
    for (size_t i = 0; i < task.sources.size(); ++i) {
      if (task.sources[i] != Task::kGlobal) readers_[task.sources[i]].push_back({t, i});
    }
  }
}

std::optional<Step> Steps::next() {
  if (needs_.empty()) {
    const std::optional<Need> need = next_final();
    if (!need) return std::nullopt;
    needs_.push_back(*need);
  }
  while (const std::optional<Need> need = missing_input(needs_.back())) needs_.push_back(*need);
  const auto [task, end] = needs_.back();
  needs_.pop_back();
  const Step step = {task, {done_[task], end}, keep_from(task)};
  done_[task] = end;
  return step;
}

// The final task that is furthest behind goes next, which keeps the rings that they share short.
std::optional<Steps::Need> Steps::next_final() const {
  const int task = std::ranges::min(finals_, {}, [&](int t) {
    return static_cast<double>(done_[t] - all_rows(t).begin) /
           static_cast<double>(all_rows(t).size());
  });
  if (done_[task] == all_rows(task).end) return std::nullopt;
  return Need{task, std::min(done_[task] + pass_.tasks[task].step_rows, all_rows(task).end)};
}

std::optional<Steps::Need> Steps::missing_input(const Need& need) const {
  // The latest source goes first: it is the long branch, which then sets the pace of a skip.
  const Task& task = pass_.tasks[need.task];
  std::optional<Need> missing;
  for (size_t i = 0; i < task.sources.size(); ++i) {
    const int source = task.sources[i];
    if (source == Task::kGlobal || (missing && source < missing->task)) continue;
    const Interval rows = needed(graph_, task, i, axis_, {done_[need.task], need.end});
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

Index Steps::keep_from(int task) const {
  Index first = done_[task];
  for (const auto [reader, input] : readers_[task]) {
    const Interval rest =
        needed(graph_, pass_.tasks[reader], input, axis_, {done_[reader], all_rows(reader).end});
    if (!rest.empty()) first = std::min(first, rest.begin);
  }
  return first;
}

// See stream/ring.hpp for how a ring wraps, and so for why these sizes suffice.
void size_rings(const Graph& graph, Pass& pass) {
  struct Peak {
    Index live = 0;  // Rows in use just after a step.
    Index kept = 0;  // Rows in use just before one.
  };
  std::vector<Peak> peaks(pass.tasks.size());
  const int axis = graph.sweep_axis();
  for (Task& task : pass.tasks) task.window_rows = 1;
  Steps steps(graph, pass);
  while (const std::optional<Step> step = steps.next()) {
    Peak& peak = peaks[step->task];
    peak.live = std::max(peak.live, step->rows.end - step->keep_from);
    peak.kept = std::max(peak.kept, step->rows.begin - step->keep_from);
    const Task& task = pass.tasks[step->task];
    for (size_t i = 0; i < task.sources.size(); ++i) {
      if (task.sources[i] == Task::kGlobal) continue;
      Index& window = pass.tasks[task.sources[i]].window_rows;
      window = std::max(window, needed(graph, task, i, axis, step->rows).size());
    }
  }
  for (size_t t = 0; t < peaks.size(); ++t) {
    Task& task = pass.tasks[t];
    const Index carried = task.window_rows - 1;
    const Index rows =
        peaks[t].live + (peaks[t].kept <= carried ? 0 : carried + task.step_rows - 1);
    task.ring_rows =
        task.is_final() || task.in_place ? 0 : std::min(rows, task.domain[axis].size());
  }
}

}  // namespace tilewise
