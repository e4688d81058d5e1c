#include "runtime/executor.hpp"

#include "base/error.hpp"

namespace tilewise {
namespace {

constexpr Extent kLoadPiece = {16, 64, 256};
constexpr Extent kRowsPiece = {1, 8, 8192};

View on_host(const View& like, std::vector<float>& values) {
  return View::dense(values.data(), DType::f32, like.channels, like.box, like.batch);
}

// A strip with one final task, as parts: what it has of the interior, and the slabs round that.
std::vector<std::vector<Box>> inside_out(const std::vector<Box>& strip, int task,
                                         const Box& interior) {
  Box rest = strip[task];
  const Box inner = intersect(rest, interior);
  std::vector parts(1, strip);
  if (inner.empty()) return parts;
  parts.front()[task] = inner;
  for (const int a : kAxes) {
    for (const Interval side :
         {Interval{rest[a].begin, inner[a].begin}, {inner[a].end, rest[a].end}}) {
      if (!side.empty()) parts.emplace_back(strip)[task] = rest.with(a, side);
    }
    rest[a] = inner[a];
  }
  return parts;
}

}  // namespace

Executor::Executor(Job& job, Device& device, const Graph& graph, const Schedule& schedule,
                   int batch, const Executor* twin)
    : job_(job),
      device_(device),
      graph_(graph),
      schedule_(schedule),
      batch_(batch),
      work_(graph.nodes.size()),
      tasks_(schedule.workers),
      layers_(job, device, graph, schedule, batch, tasks_,
              twin != nullptr ? &twin->layers_ : nullptr),
      checkpoints_(job, device, graph, schedule, batch) {}

void Executor::stop() noexcept {
  tasks_.cancel();
  ahead_.reset();
}

void Executor::start(RunInputs run) {
  stop();
  run_ = std::move(run);
  device_.synchronize();
  for (auto& [node, values] : run_.known)
    device_.copy_sync(on_host(layers_.global_view(node), values), layers_.global_view(node));
  swept_ = run_.mask && every_pool_has_pixels(*run_.mask) ? run_.mask : std::nullopt;
  if (swept_ && graph_.forward)
    swept_->rows = swept_rows_ = required_cells(*swept_, *graph_.forward);
  if (schedule_.halo_bytes > 0)
    halos_.emplace(job_, device_, *run_.groups.sample, schedule_, checkpoints_);
  begin_pass(0);
  while (pass_ + 1 < std::ssize(schedule_.passes)) {
    sweep_strips({}, {});
    begin_pass(pass_ + 1);
  }
}

void Executor::finish(const TakeRows& take, const std::optional<Box>& part) {
  sweep_strips(take, part);
  compute_globals(schedule_.last_globals);
  if (halos_) halos_->wait();
}

void Executor::sweep_strips(const TakeRows& take, const std::optional<Box>& part) {
  for (Index strip = 0; strip < volume(pass().strips); ++strip) {
    begin_strip(strip, part);
    while (const std::optional<OutputRows> piece = next()) take(*piece);
  }
  for (const Task& task : pass().tasks) {
    if (task.kind == Task::Kind::reduce) finish_reduction(task.node);
  }
}

void Executor::finish_reduction(int node) {
  const View global = layers_.global_view(node);
  if (run_.groups.for_node(graph_, node).size() == 1) {
    layers_.finish_reduction(node);
  } else {
    device_.synchronize();
    std::vector<float> values =
        run_.groups.all_reduce(graph_, node, batch_, layers_.partial_sums(node));
    device_.copy_sync(on_host(global, values), global);
  }
  if (run_.on_reduced) run_.on_reduced(node);
}

std::vector<float> Executor::values_of(int node) const {
  const View global = layers_.global_view(node);
  std::vector<float> values(Index{global.channels} * global.batch);
  device_.synchronize();
  device_.copy_sync(global, on_host(global, values));
  return values;
}

std::span<const float> Executor::values_of(int node, std::vector<float>& room) const {
  if (!is_on_host()) return room = values_of(node);
  const View global = layers_.global_view(node);
  return {global.row<float>(0, 0), static_cast<size_t>(Index{global.channels} * global.batch)};
}

void Executor::compute_globals(std::span<const int> nodes) {
  for (const int node : nodes) {
    if (is_reduction(*graph_.nodes[node].op)) layers_.restart_reduction(node);
  }
  for (const int node : nodes) {
    layers_.compute_global(node);
    if (is_reduction(*graph_.nodes[node].op)) finish_reduction(node);
  }
}

// A pool that a mask leaves nothing of takes all its pixels. For a single pixel, that is no loss.
bool Executor::every_pool_has_pixels(const Mask& mask) const {
  bool all = true;
  for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
    const Graph::Node& node = graph_.nodes[i];
    if (!graph_.reduces(i) || node.is_backward() ||
        !ResampledMask(mask, graph_, node.inputs[0]).is_empty())
      continue;
    if (std::exchange(all, false) && volume(graph_.nodes[node.inputs[0]].extent) > 1)
      job_.warn(message(
          "{}: no pixel that node '{}' pools has its centre on tissue, so it pools them all",
          option("tissue"), node.name));
  }
  return all;
}

void Executor::begin_pass(int number) {
  tasks_.wait();
  device_.synchronize();
  ahead_.reset();
  pass_ = number;
  if (halos_) halos_->begin_pass(number);
  downloads_.clear();
  staging_.clear();
  loads_ahead_.clear();
  Index bytes = schedule_.workers * pass().private_bytes();
  for (const Task& task : pass().tasks) bytes += ring_bytes(graph_, task, batch_);
  if (bytes > ring_capacity_ || ring_capacity_ + pass().bytes - bytes > schedule_.sweep_bytes) {
    ring_memory_.reset();
    ring_capacity_ = 0;  // A run that is cancelled here may be followed by another.
    ring_memory_ = device_.allocate(bytes);
    ring_capacity_ = bytes;
  }
  layers_.set_private_memory(ring_memory_.get(), pass().private_bytes());
  checkpoints_.begin_pass(pass_, run_.mask.has_value());
  active_regions_.reset();
  masks_.assign(pass().tasks.size(), std::nullopt);
  for (size_t t = 0; t < pass().tasks.size(); ++t) {
    const Task& task = pass().tasks[t];
    staging_.emplace_back(
        job_.budget(), device_, staging_bytes(graph_, task, batch_),
        is_on_host() ? host_staging_slots(task, schedule_.workers) : kStagingSlots);
    if (task.kind == Task::Kind::reduce) layers_.restart_reduction(task.node);
    const int node = task.rows_of(graph_);
    if (!run_.mask || !task.is_final() || graph_.nodes[node].global) continue;
    if (swept_ && !active_regions_) active_regions_.emplace(*swept_, graph_, pass());
    if (graph_.nodes[task.node].is_backward()) continue;
    if (masks_[t].emplace(*run_.mask, graph_, node).is_empty() && task.kind == Task::Kind::reduce)
      masks_[t].reset();
  }
  for (int i = 0; i < pass().thread_split.loads_ahead; ++i)
    loads_ahead_.emplace_back(job_.budget(), device_, largest_load(graph_, pass(), batch_), 1);
  compute_globals(pass().globals);
}

void Executor::begin_strip(Index strip, const std::optional<Box>& part) {
  tasks_.wait();
  strip_ = strip;
  std::vector<Box> wanted = pass().boxes(graph_, strip);
  for (Box& box : wanted) box = intersect(box, part.value_or(box));
  auto parts = active_regions_ ? active_regions_->parts(wanted) : std::vector(1, wanted);
  if (pass().interior) parts = inside_out(wanted, pass().leader, *pass().interior);
  parts_.assign(parts.begin(), parts.end());
  pixels_left_ = 0;
  downloads_.clear();
  if (run_.is_whole_image) job_.count(&Report::strips);
}

void Executor::begin_sweep(const std::vector<Box>& wanted) {
  const int axis = graph_.sweep_axis();
  tasks_.wait();
  ahead_.reset();
  if (pass().interior && !pass().interior->contains(wanted[pass().leader]))
    halos_->wait_for(pass());
  boxes_ = pass().with_sources(graph_, wanted);
  rings_.clear();
  std::byte* memory = ring_memory_.get() + schedule_.workers * pass().private_bytes();
  for (size_t t = 0; t < boxes_.size(); ++t) {
    const Task& task = pass().tasks[t];
    const Graph::Node& node = graph_.nodes[task.node];
    if (task.in_place) {
      const View all = checkpoints_.view_of(task.node);
      rings_.emplace_back(device_, all.data, all.box, axis, all.box[axis].size(), task.window_rows,
                          node, batch_);
    } else {
      rings_.emplace_back(device_, memory, boxes_[t], axis, task.ring_rows, task.window_rows, node,
                          batch_);
    }
    memory += ring_bytes(graph_, task, batch_);
    if (task.is_final()) pixels_left_ += boxes_[t].volume();
  }
  steps_.emplace(graph_, pass());
  if (pass().thread_split.producers == 0) return;
  ahead_.emplace(graph_, pass(), boxes_, loads_ahead_, std::bind_front(&Executor::stage, this));
}

std::optional<OutputRows> Executor::next() {
  const ScopedThreadLimit limit(pass().thread_split.layers);
  while (pixels_left_ > 0 || !parts_.empty() || !downloads_.empty()) {
    job_.check_cancelled();
    if (has_output_ready()) {
      if (std::optional<OutputRows> piece = take_output()) return piece;
      continue;
    }
    if (pixels_left_ == 0) {
      begin_sweep(parts_.front());
      parts_.pop_front();
      continue;
    }
    const std::optional<TaskStep> step = steps_->next();
    ensure(step.has_value(), "the steps cover the strip");
    run(*step);
    if (run_.is_whole_image && step->task == pass().leader) report_progress(*step);
  }
  tasks_.wait();
  return std::nullopt;
}

void Executor::report_progress(const TaskStep& step) {
  if (pass_ + 1 == std::ssize(schedule_.passes)) return;  // Whoever takes the output reports that.
  const int axis = graph_.sweep_axis();
  if (intersect(step.rows, boxes_[step.task][axis]).empty()) return;
  const double swept = static_cast<double>(step.rows.end) /
                       static_cast<double>(pass().tasks[step.task].domain[axis].end);
  job_.report_progress(
      text("pass {} of {}", pass_ + 1, schedule_.passes.size()),
      (static_cast<double>(strip_) + swept) / static_cast<double>(volume(pass().strips)));
}

void Executor::run(const TaskStep& step) {
  using enum Task::Kind;
  const Task& task = pass().tasks[step.task];
  const int axis = graph_.sweep_axis();
  const Interval rows = intersect(step.rows, boxes_[step.task][axis]);
  const Box box = boxes_[step.task].with(axis, rows);
  if (box.empty()) return;
  if (task.is_final()) pixels_left_ -= box.volume();
  if (task.kind == load || task.kind == compute || task.kind == reduce) {
    work_[task.node].rows += rows.size();
    work_[task.node].pixels += box.volume();
  }

  const View out =
      task.is_final() ? View{} : rings_[step.task].append(rows, step.keep_from, tasks_).crop(box);
  if (task.kind == compute) layers_.add_step(pass(), step.task, box, rings_);
  if (task.kind == reduce) {
    for (const Box& part : masks_[step.task] ? masks_[step.task]->wanted_in(box) : std::vector{box})
      layers_.add_step(pass(), step.task, part, rings_);
  }
  if (!task.is_transfer()) return;
  if (is_on_host() && task.kind != emit)
    return add_transfer(step.task, task.is_final() ? source_of(task, box) : out);
  const TraceSpan span = job_.span(Stage::layers, graph_.nodes[task.node].name);
  task.is_final() ? download(step.task, box) : upload(step.task, out);
}

View Executor::stage(int task, const Box& box, Staging& staging) {
  const int node = pass().tasks[task].node;
  const bool is_input = pass().tasks[task].kind == Task::Kind::load;
  const View slot = staging.next_slot(staged_shape(task, box));
  const bool is_direct = is_input && std::ranges::all_of(run_.inputs[node], &Reader::fills_device);
  const View first = is_direct ? slot : staging.on_host(slot);
  is_input ? read_input(node, first) : checkpoints_.read(node, first);
  if (first.space != slot.space) device_.copy_sync(first, slot);
  return slot;
}

void Executor::upload(int task, const View& out) {
  if (ahead_ && pass().tasks[task].kind == Task::Kind::load) return ahead_->take(device_, out);
  device_.copy(stage(task, out.box, staging_[task]), out);
  staging_[task].record_slot_event();
}

void Executor::download(int task, const Box& box) {
  const View slot = staging_[task].next_slot(staged_shape(task, box));
  const Task& own = pass().tasks[task];
  const View pixels = source_of(own, box);
  const Grid pieces(box, transfer_tile(pixels), box.origin());
  for (Index i = 0; i < pieces.size(); ++i) {
    const View piece = pixels.crop(pieces[i]);
    const int source = own.sources.front();
    const TaskGraph::Access read = source != Task::kGlobal
                                       ? rings_[source].access(piece, {0, batch_}, false)
                                       : TaskGraph::Access{};
    tasks_.add({&read, 1}, [this, piece, slot](int) { device_.copy(piece, slot); });
  }
  downloads_.push_back({task, slot, staging_[task].record_slot_event(), tasks_.size()});
}

// Rows are left until their slot is needed, so that the device has work while the caller takes
// them.
bool Executor::has_output_ready() const {
  if (downloads_.empty()) return false;
  const int task = downloads_.back().task;
  return (pixels_left_ == 0 && parts_.empty()) ||
         std::ranges::count(downloads_, task, &PendingDownload::task) == staging_[task].slots();
}

std::optional<OutputRows> Executor::take_output() {
  const PendingDownload oldest = std::move(downloads_.front());
  downloads_.pop_front();
  const Task& task = pass().tasks[oldest.task];
  tasks_.wait_for(oldest.tasks);
  const TraceSpan span = job_.span(Stage::layers, graph_.nodes[task.node].name);
  oldest.arrived();
  const View pixels = staging_[oldest.task].on_host(oldest.slot);
  if (pixels.space != oldest.slot.space) device_.copy_sync(oldest.slot, pixels);
  if (task.kind == Task::Kind::keep) {
    checkpoints_.write(task.node, pixels);
    return std::nullopt;
  }
  if (masks_[oldest.task]) masks_[oldest.task]->zero_outside(pixels);
  return OutputRows{task.output, pixels};
}

// On the host, tasks read into a ring, and write from one.
void Executor::add_transfer(int task, const View& pixels) {
  const Task& own = pass().tasks[task];
  const RingBuffer& ring = rings_[own.is_final() ? own.sources.front() : task];
  const bool is_load = own.kind == Task::Kind::load;
  // A scratch file is quickest in whole rows.
  const Extent rows = {1, ceil_div(pixels.box[kY].size(), schedule_.workers), pixels.width()};
  const Grid pieces =
      is_load ? load_pieces(own.node, pixels.box) : Grid(pixels.box, rows, pixels.box.origin());
  for (int n = 0; n < (is_load ? batch_ : 1); ++n) {
    for (Index i = 0; i < pieces.size(); ++i) {
      const View piece = pixels.crop(pieces[i]);
      const Interval samples = is_load ? Interval{n, n + 1} : Interval{0, batch_};
      tasks_.add(std::array{ring.access(piece, samples, !own.is_final())}, [this, &own, piece,
                                                                            n](int) {
        const TraceSpan span = job_.span(Stage::layers, graph_.nodes[own.node].name);
        if (own.kind == Task::Kind::load) return run_.inputs[own.node][n]->read(piece.sample(n));
        own.is_final() ? checkpoints_.write(own.node, piece) : checkpoints_.read(own.node, piece);
      });
    }
  }
}

Grid Executor::load_pieces(int input, const Box& box) const {
  const bool by_rows = graph_.rank == 2 && run_.inputs[input].front()->reads_by_rows();
  if (is_on_host()) return {box, by_rows ? kRowsPiece : kLoadPiece, box.origin()};
  // Each piece is a transfer to the GPU, so there are few more than threads.
  const Index pixels = std::clamp(
      box.volume() * batch_ / job_.threads(), volume(kRowsPiece),
      std::max(device_.piece_bytes() / graph_.nodes[input].channels, volume(kRowsPiece)));
  const Extent rows = {1, std::max<Index>(pixels / box[kX].size(), 1), box[kX].size()};
  return {box, by_rows ? rows : shrink_to(box.extent(), pixels), box.origin()};
}

void Executor::read_input(int input, const View& staging) const {
  const Grid pieces = load_pieces(input, staging.box);
  job_.parallel_for(batch_ * pieces.size(), [&](Index i, int) {
    const auto sample = static_cast<int>(i / pieces.size());
    run_.inputs[input][sample]->read(staging.sample(sample).crop(pieces[i % pieces.size()]));
  });
}

View Executor::source_of(const Task& task, const Box& box) const {
  const int source = task.sources.front();
  return source == Task::kGlobal ? layers_.global_view(task.node) : rings_[source].read(box);
}

View Executor::staged_shape(int task, const Box& box) const {
  const Task& own = pass().tasks[task];
  return View::dense(nullptr, own.staged_dtype(graph_), graph_.nodes[own.node].channels, box,
                     batch_);
}

}  // namespace tilewise
