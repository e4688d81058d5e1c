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

PlanRequest patch_request(Job& job, const Device& device, Index planes,
                          const ExecutorEngine::Config& config) {
  PlanRequest request = request_for(job, device, {.regions = config.regions});
  for (Box& region : request.wanted.regions)
    region[kZ] = planes > 1 ? Interval{0, planes} : region[kZ];
  request.precision = config.precision;
  request.load = config.load;
  request.setup_share =
      static_cast<double>(planes) / static_cast<double>(std::max(config.total, planes));
  return request;
}

}  // namespace

ExecutorEngine::Batching::Batching(Job& job, Device& device, const Graph& source, Index count,
                                   const Config& config)
    : patches(count),
      graph(with_storage_type(count > 1 ? batch_as_depth(source, count) : source,
                              device.storage_type(config.precision))),
      session(job, device, graph, patch_request(job, device, count, config)) {
  for (const Box& region : config.regions) wanted = hull(wanted, region);
}

double ExecutorEngine::Batching::seconds_per_patch(const MemoryLimit& limit) const {
  const Schedule& schedule = session.plan(limit);
  return (schedule.seconds - schedule.setup_seconds) / static_cast<double>(patches);
}

// Calls `visit` with the number of each patch in a view, and its part in its own coordinates.
template <class Visit>
void ExecutorEngine::Batching::for_each_patch(const View& view, Visit visit) const {
  if (patches == 1) return visit(0, view);
  for (Index z = view.box[kZ].begin; z < view.box[kZ].end; ++z)
    visit(z, view.crop(view.box.with(kZ, {z, z + 1}))
                 .moved_to({0, view.box[kY].begin, view.box[kX].begin}));
}

ExecutorEngine::ExecutorEngine(Job& job, const Graph& graph, const Config& config)
    : patch_(Box::of(config.extent)), device_(open_device(job)) {
  Session& single = batchings_.emplace_back(job, *device_, graph, 1, config).session;
  if (graph.rank == 2 && config.batch > 1)
    batchings_.emplace_back(job, *device_, graph, std::min(config.batch, kMaxStepRows), config);
  single.claim(config.min_host_bytes, [this]() -> const Session& { return fastest({}).session; });
  batchings_.back().session.share_claim(single);
}

NetworkReport& ExecutorEngine::describe(Index patches, PlanReport& plan) {
  const Batching& best = chosen();
  const auto count = static_cast<double>(patches);
  const double lost =
      best.seconds_per_patch(best.session.granted()) - fastest({}).seconds_per_patch({});
  plan.memory_penalty_seconds += count * std::max(lost, 0.0);
  return best.session.describe(count / static_cast<double>(best.patches), plan);
}

void ExecutorEngine::start() {
  Session& session = chosen().session;
  for (const Batching& batching : batchings_) batching.session.end_planning();
  session.prepare();
}

void ExecutorEngine::run(const Patches& patches) {
  for (Index first = 0; first < patches.count; first += chosen().patches) run_batch(patches, first);
}

std::array<double, 2> ExecutorEngine::predicted_seconds() {
  const MemoryLimit limit = chosen().session.granted();
  return {batchings_.front().seconds_per_patch(limit), chosen().seconds_per_patch(limit)};
}

ExecutorEngine::Batching& ExecutorEngine::fastest(const MemoryLimit& limit) {
  Batching& single = batchings_.front();
  Batching& stack = batchings_.back();
  const MemoryLimit least = stack.session.min_memory();
  const bool stacks = least.bytes <= limit.bytes && least.host_bytes <= limit.host_bytes &&
                      stack.seconds_per_patch(limit) < single.seconds_per_patch(limit);
  return stacks ? stack : single;
}

ExecutorEngine::Batching& ExecutorEngine::chosen() {
  if (chosen_ == nullptr) chosen_ = &fastest(batchings_.front().session.granted());
  return *chosen_;
}

void ExecutorEngine::run_batch(const Patches& patches, Index first) {
  Batching& batching = chosen();
  std::vector<FunctionReader> readers(batching.graph.input_count);
  RunInputs inputs;
  for (size_t i = 0; i < readers.size(); ++i) {
    inputs.inputs.push_back({&readers[i]});
    readers[i].fill = [&, i](const View& out) {
      batching.for_each_patch(out, [&](Index k, const View& part) {
        if (!patch_.contains(part.box)) zero_pixels(part);
        if (const View inside = part.crop(patch_); !inside.box.empty())
          patches.read(first + k, i, inside);
      });
    };
  }
  const auto take = [&](const OutputRows& rows) {
    batching.for_each_patch(rows.pixels, [&](Index k, const View& part) {
      patches.take(first + k, rows.output, part);
    });
  };
  Box wanted = batching.wanted;
  if (batching.patches > 1) wanted[kZ] = {0, std::min(batching.patches, patches.count - first)};
  batching.session.run(std::move(inputs), take, wanted);
}

EngineFactory executor_engine(const Inference& inference, const Extent& extent) {
  Graph graph = inference.graph_at(extent);
  const OutputGeometry output = output_geometry_of(graph, extent);
  return {output, [=, graph = std::move(graph), model = inference.model,
                   precision = inference.options.precision](Job& job, Index batch, Index total,
                                                            const WorkEstimate& load) {
            reserve_model(job, *model, graph);
            return std::make_unique<ExecutorEngine>(
                job, graph,
                ExecutorEngine::Config{extent,
                                       {Box::of(output.extent)},
                                       batch,
                                       load,
                                       precision,
                                       model->largest_parameter_bytes(),
                                       total});
          }};
}

}  // namespace tilewise
