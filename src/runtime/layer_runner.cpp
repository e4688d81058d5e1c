#include "runtime/layer_runner.hpp"

#include "base/grid.hpp"
#include "plan/cost_model.hpp"
#include "runtime/group_sweep.hpp"

namespace tilewise {
namespace {

// Calls `visit(box, samples)` for each tile of a call.
template <class Visit>
void for_each_tile(const Tiling& tiling, const Box& box, int batch, Visit visit) {
  const Grid tiles(box, tiling.tile, box.origin());
  for (Index first = 0; first < batch; first += tiling.samples) {
    for (Index i = 0; i < tiles.size(); ++i)
      visit(tiles[i], Interval{first, std::min<Index>(first + tiling.samples, batch)});
  }
}

}  // namespace

LayerRunner::LayerRunner(Job& job, Device& device, const Graph& graph, const Schedule& schedule,
                         int batch, TaskGraph& tasks, const LayerRunner* twin)
    : job_(job),
      device_(device),
      graph_(graph),
      batch_(batch),
      workers_(schedule.workers),
      tasks_(tasks),
      layers_(graph.nodes.size()),
      globals_(graph.nodes.size()),
      workspace_each_(schedule.workspace_bytes / schedule.workers) {
  // All are loaded before any is prepared, as computing some takes memory for a moment.
  for (const Graph::Node& node : graph.nodes) {
    job.check_cancelled();
    const TraceSpan span = job.span(Stage::layers, "loading weights");
    if (const auto* op = node.as<Convolution>()) op->weights.load();
  }
  const PlanRequest request = {.wanted = {.batch = batch}, .precision = schedule.precision};
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    job.check_cancelled();
    const TraceSpan span = job.span(Stage::layers, "preparing weights");
    for (const AlgorithmInfo& info : schedule.algorithms[i]) {
      layers_[i].push_back(
          {info, twin != nullptr && graph.nodes[i].as<Convolution>() != nullptr
                     ? twin->layers_[i][layers_[i].size()].kernel
                     : device.prepare(layer_of(graph, i, request), info.algorithm)});
    }
    if (graph.nodes[i].global) globals_[i] = device.allocate(global_bytes(graph.nodes[i], batch));
  }
  workspace_ = device.allocate(schedule.workspace_bytes);  // Preparing may have needed its room.
}

void LayerRunner::set_private_memory(std::byte* memory, Index bytes_each) {
  private_memory_ = memory;
  private_each_ = bytes_each;
}

View LayerRunner::global_view(int node) const {
  View view = graph_.nodes[node].view(globals_[node].get(), Box::of({1, 1, 1}),
                                      graph_.nodes[node].samples(batch_));
  view.space = device_.memory_space();
  return view;
}

size_t LayerRunner::number_of(int node, Algorithm algorithm) const {
  const auto name = [](const Prepared& prepared) { return prepared.info.algorithm; };
  return std::ranges::find(layers_[node], algorithm, name) - layers_[node].begin();
}

// A short step leaves out the last of its calls.
void LayerRunner::add_step(const Pass& pass, int task, const Box& box,
                           std::span<const RingBuffer> rings) {
  const Task& own = pass.tasks[task];
  const int axis = graph_.sweep_axis();
  std::vector<TaskGraph::Access> accesses;
  Index first = box[axis].begin;
  for (const MicroBatch& call : own.calls) {
    const Box rows = intersect(box, box.with(axis, {first, first + call.rows}));
    if (rows.empty()) return;
    first += call.rows;
    for_each_tile(call.tiling, rows, batch_, [&](const Box& part, Interval samples) {
      Tile tile = {&own, part, samples, std::vector<View>(own.sources.size())};
      accesses.clear();
      const std::vector<Box> read = required_boxes(graph_, own, part);
      for (size_t i = 0; i < own.sources.size(); ++i) {
        if (own.sources[i] == Task::kGlobal) continue;
        const View pixels = rings[own.sources[i]].read(read[i]);
        accesses.push_back(rings[own.sources[i]].access(pixels, samples, false));
        tile.inputs[i] = pixels.sample_range(samples);
      }
      tile.output = own.is_final() ? global_view(own.node) : rings[task].read(part);
      if (!own.is_final()) {
        accesses.push_back(rings[task].access(tile.output, samples, true));
        tile.output = tile.output.sample_range(samples);
      }
      add_tile(std::move(tile), call, accesses);
    });
  }
}

// A reduction's boxes take its slots in turn, so that no sum depends on the timing of threads.
void LayerRunner::add_tile(Tile tile, const MicroBatch& call,
                           std::vector<TaskGraph::Access>& accesses) {
  const int node = tile.task->node;
  Prepared& prepared = layers_[node][number_of(node, call.algorithm)];
  const auto slots = [&](Interval numbers) {
    return TaskGraph::Access{&layers_[node], Box::of({1, 1, 1}), numbers, true};
  };
  if (prepared.info.slots > 0) {
    tile.slot = static_cast<int>(prepared.boxes++ % prepared.info.slots);
    prepared.pixels += tile.box.volume() * tile.samples.size();
    accesses.push_back(slots({tile.slot, tile.slot + 1}));
  }
  Kernel& kernel = *prepared.kernel;
  const int parts = call.tiling.parts;
  tasks_.add(accesses, parts, [this, &kernel, parts, own = std::move(tile)](int part, int worker) {
    run_tile(own, kernel, {.part = part, .parts = parts, .slot = own.slot}, worker);
  });
  if (prepared.info.pixels_per_flush == 0 || prepared.pixels < prepared.info.pixels_per_flush)
    return;
  prepared.pixels = 0;
  tasks_.add(std::array{slots({0, kUnlimited})}, [this, &kernel, node](int) {
    kernel.finish(global_view(node));
    kernel.reset();
  });
}

void LayerRunner::run_tile(const Tile& tile, const Kernel& kernel, KernelCall call,
                           int worker) const {
  call.workspace = workspace_.get() + worker * workspace_each_;
  if (!tile.task->group) {
    std::vector<View> inputs = tile.inputs;
    call.output = tile.output;
    return run_layer(*tile.task, kernel, tile.box, inputs, tile.samples, call);
  }
  sweep_tile(graph_, *tile.task->group, tile.box, tile.inputs, tile.output,
             private_memory_ + worker * private_each_,
             [&](const Task& layer, const Box& box, std::span<View> inputs, const View& out) {
               const size_t number = number_of(layer.node, layer.calls.front().algorithm);
               call.output = out;
               run_layer(layer, *layers_[layer.node][number].kernel, box, inputs, tile.samples,
                         call);
             });
}

void LayerRunner::run_layer(const Task& layer, const Kernel& kernel, const Box& box,
                            std::span<View> inputs, Interval samples, KernelCall call) const {
  const Graph::Node& node = graph_.nodes[layer.node];
  const TraceSpan span = job_.span(Stage::layers, node.name);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (layer.sources[i] == Task::kGlobal)
      inputs[i] = global_view(node.inputs[i]).sample_range(samples);
    inputs[i] = graph_.as_input(node, i, inputs[i], box);
  }
  call.inputs = inputs;
  call.first_sample = static_cast<int>(samples.begin);
  kernel.run(call);
}

void LayerRunner::compute_global(int node) {
  const Graph::Node& own = graph_.nodes[node];
  global_task_ = {Task::Kind::compute, node, 0, std::vector(own.inputs.size(), Task::kGlobal)};
  const AlgorithmInfo& info = layers_[node].front().info;  // It has only one.
  const MicroBatch call = {.algorithm = info.algorithm,
                           .tiling = divide_call(info, {1, 1, 1}, batch_, workers_)};
  for_each_tile(call.tiling, Box::of({1, 1, 1}), batch_, [&](const Box& box, Interval samples) {
    const View output =
        is_reduction(*own.op) ? global_view(node) : global_view(node).sample_range(samples);
    std::vector<TaskGraph::Access> accesses;
    add_tile({&global_task_, box, samples, std::vector<View>(own.inputs.size()), output}, call,
             accesses);
  });
  tasks_.wait();
}

void LayerRunner::restart_reduction(int node) {
  for (Prepared& prepared : layers_[node]) {
    prepared.kernel->reset();
    prepared.boxes = prepared.pixels = 0;
  }
  device_.clear(globals_[node].get(), global_bytes(graph_.nodes[node], batch_));
}

void LayerRunner::finish_reduction(int node) {
  for (const Prepared& prepared : layers_[node]) prepared.kernel->finish(global_view(node));
}

}  // namespace tilewise
