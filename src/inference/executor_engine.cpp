#include "inference/executor_engine.hpp"

#include "graph/passes.hpp"
#include "inference/arrays.hpp"
#include "plan/pass_cost.hpp"

namespace tilewise {
namespace {

struct FunctionReader final : Reader {
  void read(const View& out) override { fill(out); }
  std::function<void(const View&)> fill;
};

PlanRequest patch_request(Job& job, const Device& device, Index planes, int streams,
                          const ExecutorEngine::Config& config) {
  PlanRequest request = request_for(job, device, {.regions = config.regions});
  for (Box& region : request.wanted.regions)
    region[kZ] = planes > 1 ? Interval{0, planes} : region[kZ];
  if (streams > 1) request.threads = 1;
  request.precision = config.precision;
  request.load = config.load;
  request.setup_share =
      static_cast<double>(planes) / static_cast<double>(std::max(config.total, planes));
  return request;
}

EngineFactory factory_for(const Inference& inference, const Extent& extent, Graph graph,
                          const OutputGeometry& output, std::vector<Box> regions) {
  const ExecutorEngine::Config common = {
      .extent = extent,
      .regions = std::move(regions),
      .precision = inference.options.precision,
      .min_host_bytes = inference.model->largest_parameter_bytes(),
      .allows_streams = true};
  return {output, [common, graph = std::move(graph), model = inference.model](
                      Job& job, Index batch, Index total, const WorkEstimate& load) {
            reserve_model(job, *model, graph);
            ExecutorEngine::Config config = common;
            std::tie(config.batch, config.total, config.load) = std::tie(batch, total, load);
            return std::make_unique<ExecutorEngine>(job, graph, std::move(config));
          }};
}

}  // namespace

ExecutorEngine::Batching::Batching(const ExecutorEngine& engine, const Graph& source, Index count,
                                   int stream_count)
    : patches(count),
      streams(stream_count),
      runs_per_patch(static_cast<double>(ceil_div(engine.config_.batch, streams)) /
                     static_cast<double>(engine.config_.batch * patches)),
      graph(with_storage_type(count > 1 ? batch_as_depth(source, count) : source,
                              engine.device_->storage_type(engine.config_.precision))),
      session(engine.job_, *engine.device_, graph,
              patch_request(engine.job_, *engine.device_, count, streams, engine.config_)) {
  for (size_t i = 0; i < graph.outputs.size() && streams > 1; ++i)
    output_bytes += stored_bytes(graph.nodes[graph.outputs[i]], engine.config_.regions[i], 1);
}

const Schedule* ExecutorEngine::Batching::plan(const MemoryLimit& limit) const {
  const MemoryLimit least = session.min_memory();
  if (least.bytes > limit.bytes || least.host_bytes > limit.host_bytes) return nullptr;
  if (streams == 1) return &session.plan(limit);
  if (bytes_of(session.plan({})) <= limit.bytes) return &session.plan({});
  const Index each = limit.bytes / streams - output_bytes;
  return least.bytes <= each ? &session.plan({each}) : nullptr;
}

Index ExecutorEngine::Batching::bytes_of(const Schedule& schedule) const {
  return schedule.bytes + (streams - 1) * session.twin_bytes(schedule) + streams * output_bytes;
}

double ExecutorEngine::Batching::seconds_per_patch(const MemoryLimit& limit) const {
  const Schedule* schedule = plan(limit);
  return schedule != nullptr ? (schedule->seconds - schedule->setup_seconds) * runs_per_patch
                             : HUGE_VAL;
}

// Calls `visit` with the number of each patch in a view, and its part in its own coordinates.
template <class Visit>
void ExecutorEngine::Batching::for_each_patch(const View& view, Visit visit) const {
  if (patches == 1) return visit(0, view);
  for (Index z = view.box[kZ].begin; z < view.box[kZ].end; ++z)
    visit(z, view.crop(view.box.with(kZ, {z, z + 1}))
                 .moved_to({0, view.box[kY].begin, view.box[kX].begin}));
}

ExecutorEngine::ExecutorEngine(Job& job, const Graph& graph, Config config)
    : job_(job), config_(std::move(config)), device_(open_device(job)) {
  config_.batch = std::max<Index>(config_.batch, 1);
  Session& single = batchings_.emplace_back(*this, graph, 1, 1).session;
  if (graph.rank == 2 && config_.batch > 1)
    batchings_.emplace_back(*this, graph, std::min(config_.batch, kMaxStepRows), 1);
  const auto streams = static_cast<int>(std::min<Index>(job.threads(), config_.batch));
  if (config_.allows_streams && streams > 1 && device_->memory_space() == MemorySpace::host)
    batchings_.emplace_back(*this, graph, 1, streams);
  single.claim(config_.min_host_bytes, [this] {
    const Batching& best = fastest({});
    return MemoryLimit{best.bytes_of(*best.plan({})), best.plan({})->host_bytes};
  });
  for (Batching& batching : batchings_) batching.session.share_claim(single);
}

NetworkReport& ExecutorEngine::describe(Index patches, PlanReport& plan) {
  const Batching& best = chosen();
  const auto count = static_cast<double>(patches);
  const double lost =
      best.seconds_per_patch(best.session.granted()) - fastest({}).seconds_per_patch({});
  plan.memory_penalty_seconds += count * std::max(lost, 0.0);
  plan.unused_bytes -= best.bytes_of(best.session.schedule()) - best.session.schedule().bytes;
  // The session describes one stream, and the others read their patches too.
  const double others = count * (1 - best.runs_per_patch * static_cast<double>(best.patches));
  plan.work_estimate +=
      config_.load *
      (others * static_cast<double>(volume(config_.extent) * best.graph.input_count));
  NetworkReport& network = best.session.describe(count * best.runs_per_patch, plan);
  network.streams = best.streams;
  return network;
}

void ExecutorEngine::start() {
  Session& session = chosen().session;
  for (const Batching& batching : batchings_) batching.session.end_planning();
  session.prepare();
  streams_.resize(chosen().streams);
  for (Stream& stream : std::span(streams_).subspan(1)) stream.twin = session.make_twin();
}

void ExecutorEngine::run(const Patches& patches) {
  if (streams_.size() == 1) {
    for (Index first = 0; first < patches.count; first += chosen().patches)
      run_batch(patches, first, 0);
  } else if (patches.takes_at_once) {
    const ScopedThreadLimit limit(chosen().streams);
    job_.parallel_for(patches.count,
                      [&](Index patch, int worker) { run_batch(patches, patch, worker); });
  } else {
    for (Index first = 0; first < patches.count; first += chosen().streams)
      run_round(patches, first);
  }
}

std::array<double, 2> ExecutorEngine::predicted_seconds() {
  const MemoryLimit limit = chosen().session.granted();
  return {batchings_.front().seconds_per_patch(limit), chosen().seconds_per_patch(limit)};
}

ExecutorEngine::Batching& ExecutorEngine::fastest(const MemoryLimit& limit) {
  return *std::ranges::min_element(
      batchings_, {}, [&](const Batching& batching) { return batching.seconds_per_patch(limit); });
}

ExecutorEngine::Batching& ExecutorEngine::chosen() {
  if (chosen_ != nullptr) return *chosen_;
  const MemoryLimit limit = batchings_.front().session.granted();
  Batching& best = fastest(limit);
  best.session.use(*best.plan(limit));
  return *(chosen_ = &best);
}

void ExecutorEngine::hold_outputs(Stream& stream) const {
  const Graph& graph = chosen_->graph;
  stream.memory = job_.budget().allocate(chosen_->output_bytes);
  std::byte* next = stream.memory.data();
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Graph::Node& node = graph.nodes[graph.outputs[i]];
    stream.outputs.push_back(View::dense(next, DType::f32, node.channels, config_.regions[i]));
    next += stored_bytes(node, config_.regions[i], 1);
  }
}

// Each stream runs one patch, and then their outputs are taken in order.
void ExecutorEngine::run_round(const Patches& patches, Index first) {
  const Index count = std::min(std::ssize(streams_), patches.count - first);
  Patches held = patches;
  held.take = [&](Index patch, size_t output, const View& pixels) {
    copy_pixels(pixels, streams_[patch - first].outputs[output]);
  };
  job_.parallel_for(count, [&](Index k, int) {
    if (streams_[k].outputs.empty()) hold_outputs(streams_[k]);
    run_batch(held, first + k, static_cast<int>(k));
  });
  for (Index k = 0; k < count; ++k) {
    for (size_t i = 0; i < streams_[k].outputs.size(); ++i)
      patches.take(first + k, i, streams_[k].outputs[i]);
  }
}

void ExecutorEngine::run_batch(const Patches& patches, Index first, int stream) {
  const Batching& batching = *chosen_;
  const Box patch = Box::of(config_.extent);
  std::vector<FunctionReader> readers(batching.graph.input_count);
  RunInputs inputs;
  for (size_t i = 0; i < readers.size(); ++i) {
    inputs.inputs.push_back({&readers[i]});
    readers[i].fill = [&, i](const View& out) {
      batching.for_each_patch(out, [&](Index k, const View& part) {
        if (!patch.contains(part.box)) zero_pixels(part);
        if (const View inside = part.crop(patch); !inside.box.empty())
          patches.read(first + k, i, inside);
      });
    };
  }
  const auto take = [&](const OutputRows& rows) {
    batching.for_each_patch(rows.pixels, [&](Index k, const View& part) {
      patches.take(first + k, rows.output, part);
    });
  };
  Box wanted;
  for (const Box& region : config_.regions) wanted = hull(wanted, region);
  if (batching.patches > 1) wanted[kZ] = {0, std::min(batching.patches, patches.count - first)};
  (stream == 0 ? chosen_->session : *streams_[stream].twin).run(std::move(inputs), take, wanted);
}

EngineFactory executor_engine(const Inference& inference, const Extent& extent) {
  Graph graph = inference.graph_at(extent);
  const OutputGeometry output = output_geometry_of(graph, extent);
  return factory_for(inference, extent, std::move(graph), output, {Box::of(output.extent)});
}

EngineFactory executor_engine(const Inference& inference, const Extent& extent, Graph graph) {
  std::vector<Box> regions(graph.outputs.size());
  std::ranges::transform(graph.outputs, regions.begin(),
                         [&](int node) { return Box::of(graph.nodes[node].extent); });
  return factory_for(inference, extent, fuse(std::move(graph)), {}, std::move(regions));
}

}  // namespace tilewise
