#include "stream/read_ahead.hpp"

namespace tilewise {

ReadAhead::ReadAhead(Job& job, const Graph& graph, const Pass& pass, const std::vector<Box>& boxes,
                     int batch, Read read)
    : graph_(graph),
      pass_(pass),
      boxes_(boxes),
      batch_(batch),
      read_(std::move(read)),
      steps_(graph, pass),
      buffers_(pass.crew.loads_ahead),
      conveyor_(pass.crew.producers) {
  Index bytes = 0;
  for (const Task& task : pass.tasks) {
    if (task.kind == Task::Kind::load) bytes = std::max(bytes, staging_bytes(graph, task, batch));
  }
  for (Buffer& buffer : buffers_) buffer = job.budget().allocate(bytes);
}

std::optional<std::pair<int, Box>> ReadAhead::next_load() {
  const int axis = graph_.sweep_axis();
  while (const std::optional<TaskStep> step = steps_.next()) {
    const Task& task = pass_.tasks[step->task];
    const Box box = intersect(boxes_[step->task], boxes_[step->task].with(axis, step->rows));
    if (task.kind == Task::Kind::load && !box.empty()) return {{task.node, box}};
  }
  return std::nullopt;
}

View ReadAhead::take() {
  while (queued_.size() < buffers_.size()) {
    const auto load = next_load();
    if (!load) break;
    const View view = View::dense(buffers_[begun_++ % buffers_.size()].data(), DType::f32,
                                  graph_.nodes[load->first].channels, load->second, batch_);
    conveyor_.push([this, input = load->first, view] { read_(input, view); });
    queued_.push_back(view);
  }
  const View oldest = queued_.front();
  queued_.pop_front();
  conveyor_.wait(std::ssize(queued_));
  return oldest;
}

}  // namespace tilewise
