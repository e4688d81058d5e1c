#include "stream/executor.hpp"

#include "core/fail.hpp"
#include "core/grid.hpp"
#include "plan/planner.hpp"

namespace tilewise {
namespace {

constexpr Extent kLoadPiece = {16, 64, 256};

// Repeats a view's one pixel over a box.
View broadcast(View pixel, const Box& box) {
  pixel.box = box;
  pixel.stride = {};
  return pixel;
}

View on_host(const View& like, std::vector<float>& values) {
  return View::dense(values.data(), DType::f32, like.channels, like.box, like.batch);
}

}  // namespace

Executor::Executor(Job& job, Device& device, const Graph& graph, const Schedule& schedule,
                   Inputs inputs, Notes notes)
    : job_(job),
      device_(device),
      graph_(graph),
      schedule_(schedule),
      inputs_(std::move(inputs)),
      notes_(std::move(notes)),
      batch_(static_cast<int>(inputs_.front().size())),
      kernels_(graph.nodes.size()),
      globals_(graph.nodes.size()),
      work_(graph.nodes.size()) {
  for (size_t i = graph.input_count; i < graph.nodes.size(); ++i) {
    job.check_cancelled();
    const Graph::Node& node = graph.nodes[i];
    kernels_[i] =
        device.prepare({*node.op, node.extent, node.channels, batch_}, schedule.algorithms[i]);
    if (node.global)
      globals_[i] = device.allocate(Index{node.channels} * batch_ * Index{sizeof(float)});
  }
  workspace_ = device.allocate(schedule.workspace_bytes);
}

std::optional<Executor::Piece> Executor::next() {
  reach_last_pass();
  while (true) {
    job_.check_cancelled();
    if (const std::optional<Step> step = steps_ ? steps_->next() : std::nullopt) {
      if (std::optional<Piece> piece = run(*step)) return piece;
    } else if (strip_ + 1 < volume(pass().strips)) {
      begin_strip(strip_ + 1);
    } else {
      return std::nullopt;
    }
  }
}

void Executor::skip_to(Index strip, const Box& part) {
  reach_last_pass();
  begin_strip(strip, part);
}

void Executor::reach_last_pass() {
  while (pass_ + 1 < std::ssize(schedule_.passes)) {
    ++pass_;
    begin_pass();
    if (pass_ + 1 == std::ssize(schedule_.passes) || recall_statistics()) continue;
    for (Index strip = 0; strip < volume(pass().strips); ++strip) {
      begin_strip(strip);
      while (const std::optional<Step> step = steps_->next()) {
        job_.check_cancelled();
        run(*step);
      }
    }
    note_statistics();
  }
}

bool Executor::recall_statistics() {
  for (const Task& task : pass().tasks) {
    if (task.kind != Task::Kind::reduce) continue;
    const View statistic = global_view(task.node);
    auto values = notes_.part(task.node).read<float>();
    if (!values || std::ssize(*values) != Index{statistic.channels} * batch_) return false;
    device_.copy(on_host(statistic, *values), statistic);
    device_.synchronize();
  }
  return true;
}

void Executor::note_statistics() {
  for (const Task& task : pass().tasks) {
    if (task.kind != Task::Kind::reduce) continue;
    const View statistic = global_view(task.node);
    std::vector<float> values(Index{statistic.channels} * batch_);
    device_.copy(statistic, on_host(statistic, values));
    device_.synchronize();
    notes_.part(task.node).write(values);
  }
}

void Executor::begin_strip(Index strip, const std::optional<Box>& part) {
  strip_ = strip;
  boxes_ = pass().boxes(graph_, strip, part);
  rings_.clear();
  std::byte* memory = ring_memory_.get();
  for (size_t t = 0; t < boxes_.size(); ++t) {
    const Task& task = pass().tasks[t];
    rings_.emplace_back(device_, memory, boxes_[t], graph_.sweep_axis(), task.ring_rows,
                        task.window_rows, graph_.nodes[task.node].channels, batch_);
    memory += ring_bytes(graph_, task, batch_);
  }
  steps_.emplace(graph_, pass());
  job_.count(&Report::strips);
}

void Executor::begin_pass() {
  device_.synchronize();
  strip_ = -1;
  steps_.reset();
  ring_memory_.reset();
  staging_.clear();
  Index bytes = 0;
  for (const Task& task : pass().tasks) {
    bytes += ring_bytes(graph_, task, batch_);
    staging_.push_back(job_.budget().allocate(staging_bytes(graph_, task, batch_)));
  }
  ring_memory_ = device_.allocate(bytes);

  for (const int node : pass().globals) {
    std::vector<View> inputs;
    for (const int input : graph_.nodes[node].inputs) inputs.push_back(global_view(input));
    kernels_[node]->run(inputs, global_view(node), workspace_.get());
  }
}

std::optional<Executor::Piece> Executor::run(const Step& step) {
  const Task& task = pass().tasks[step.task];
  const int axis = graph_.sweep_axis();
  const Interval rows = intersect(step.rows, boxes_[step.task][axis]);
  const Box box = boxes_[step.task].with(axis, rows);
  if (box.empty()) return std::nullopt;
  if (task.kind == Task::Kind::emit) {
    const View pixels = staging_view(step.task, box);
    device_.copy(inputs_for(task, box).front(), pixels);
    device_.synchronize();
    return Piece{task.output, pixels};
  }

  work_[task.node].rows += rows.size();
  work_[task.node].pixels += box.volume();
  const View out = task.kind == Task::Kind::reduce ? global_view(task.node)
                                                   : rings_[step.task].append(rows, step.keep_from);
  if (task.kind == Task::Kind::load) {
    load(task.node, staging_view(step.task, box), out);
  } else {
    kernels_[task.node]->run(inputs_for(task, box), out, workspace_.get());
  }
  if (task.kind == Task::Kind::reduce && step.task == pass().leader) {
    const double swept =
        static_cast<double>(step.rows.end) / static_cast<double>(task.domain[axis].end);
    job_.report_progress(
        text("pass {} of {}", pass_ + 1, schedule_.passes.size()),
        (static_cast<double>(strip_) + swept) / static_cast<double>(volume(pass().strips)));
  }
  return std::nullopt;
}

void Executor::load(int input, const View& staging, const View& ring) {
  device_.synchronize();  // The last upload may still be reading the staging buffer.
  const Grid pieces(staging.box, kLoadPiece, staging.box.origin());
  job_.parallel_for(batch_ * pieces.size(), [&](Index i, int) {
    const auto sample = static_cast<int>(i / pieces.size());
    inputs_[input][sample]->read(staging.sample(sample).crop(pieces[i % pieces.size()]));
  });
  device_.copy(staging, ring);
}

std::vector<View> Executor::inputs_for(const Task& task, const Box& box) const {
  const Graph::Node& node = graph_.nodes[task.node];
  std::vector<View> views;
  for (size_t i = 0; i < task.sources.size(); ++i) {
    if (task.sources[i] == Task::kGlobal) {
      const View pixel = global_view(task.kind == Task::Kind::emit ? task.node : node.inputs[i]);
      views.push_back(node.as<Binary>() != nullptr ? broadcast(pixel, box) : pixel);
      continue;
    }
    Box part;
    for (const int a : kAxes) part[a] = needed(graph_, task, i, a, box[a]);
    views.push_back(rings_[task.sources[i]].read(part));
  }
  return views;
}

View Executor::global_view(int node) const {
  View view = View::dense(globals_[node].get(), DType::f32, graph_.nodes[node].channels,
                          Box::of({1, 1, 1}), batch_);
  view.place = device_.place();
  return view;
}

View Executor::staging_view(int task, const Box& box) const {
  return View::dense(staging_[task].data(), DType::f32,
                     graph_.nodes[pass().tasks[task].node].channels, box, batch_);
}

}  // namespace tilewise
