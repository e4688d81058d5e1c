#include <bit>
#include <set>

#include "base/error.hpp"
#include "graph/autodiff/gradient.hpp"
#include "graph/passes.hpp"
#include "inference/arrays.hpp"
#include "plan/explain.hpp"
#include "platform/file.hpp"
#include "runtime/planner_cache.hpp"
#include "runtime/session.hpp"

namespace tilewise {

struct WarmState {
  PlannerCache planners;
  BufferCache buffers;
};

std::shared_ptr<WarmState> make_warm_state() { return std::make_shared<WarmState>(); }

void free_idle_buffers(WarmState* state) {
  if (state != nullptr) state->buffers.trim(0);
}

namespace {

constexpr Index kMaxWarmPixels = Index{1} << 20;
// The number of runs that are expected to share one warm state's set-up.
constexpr double kWarmRuns = 20;

constexpr double kRecomputeFactorToWarnOf = 2;
// The model's nodes, in the file's form, the graph's and the planner's.
constexpr Index kBytesPerNode = 8 * kKiB;

// The statistics that earlier runs found: in this process, or before an interruption.
class ReductionCache {
 public:
  GlobalValues restore(const Graph& graph, const ResumeSlot& slot) const {
    GlobalValues known;
    {
      const ProcessLock lock;
      known = values_;
    }
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      if (!graph.reduces(node)) continue;
      auto saved = slot.part(node).read<float>();
      if (saved && std::ssize(*saved) == graph.nodes[node].channels)
        known[node] = std::move(*saved);
    }
    return known;
  }

  void add(int node, const std::vector<float>& values) {
    const ProcessLock lock;
    values_.emplace(node, values);
  }

 private:
  GlobalValues values_;
};

class NetworkArray final : public Array {
 public:
  NetworkArray(Inference inference, const OutputGeometry& scores, Graph graph)
      : Array(describe_result(inference, scores)),
        inference_(std::move(inference)),
        scores_(scores),
        graph_(std::move(graph)) {}

  AccessOrder order() const override { return AccessOrder::strips; }

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    reserve_model(job, *inference_.model, graph_);

    return job.with_resume_slot([&](const ResumeSlot& slot) {
      return std::make_unique<StripReader>(*this, job, access, slot);
    });
  }

 private:
  class StripReader final : public Reader {
   public:
    StripReader(const NetworkArray& array, Job& job, const Access& access, const ResumeSlot& slot)
        : array_(array),
          job_(job),
          resume_slot_(slot),
          known_(array.reduction_cache_.restore(array.graph_, slot)),
          device_(open_device(job)),
          graph_(with_storage_type(array.graph_,
                                   device_->storage_type(array.inference_.options.precision))),
          inputs_(job, array.inference_),
          warm_(warm_state()),
          session_(job, *device_, graph_, open_inputs(access),
                   warm_ != nullptr ? &warm_->planners : nullptr) {
      if (warm_ != nullptr) job.budget().use_cache(warm_->buffers);
      session_.claim(array.inference_.model->largest_parameter_bytes());
      const auto describe = [this](PlanReport& plan) {
        session_.describe(1, plan).rank = array_.inference_.rank();
        warn_of_recomputation();
        plan.memory_penalty_seconds += session_.schedule().seconds - session_.plan({}).seconds;
      };
      job.cost_estimator().add({describe, [this] { return session_.tune(); }});
    }

    void start() override {
      if (warm_ == nullptr) free_idle_buffers(array_.inference_.warm.get());
      warn_of_recomputation();
      inputs_.start();
      if (inputs_.is_all_glass()) return;

      RunInputs run = {.known = known_,
                       .groups = {&job_.group(), &job_.group()},
                       .mask = inputs_.mask(),
                       .is_whole_image = true};
      for (size_t i = 0; i < inputs_.size(); ++i) run.inputs.push_back({&inputs_[i]});
      run.on_reduced = [this](int node) {
        if (!array_.graph_.reduces(node)) return;
        const std::vector<float> values = session_.values_of(node);
        array_.reduction_cache_.add(node, values);
        resume_slot_.part(node).write(values);
      };
      for (const auto& [node, values] : known_) resume_slot_.part(node).write(values);
      session_.start(std::move(run));
      free_idle_buffers(warm_);  // This run has taken all that it can use.
    }

    std::vector<Box> strips() const override { return session_.strips(); }
    WriteBehind write_behind() const override {
      return {session_.thread_split().consumers, session_.thread_split().bands_behind};
    }

    void read(const View& out) override {
      if (array_.inference_.tissue) zero_pixels(out);
      if (inputs_.is_all_glass()) return;
      session_.read(out);
      const ScopedThreadLimit limit(session_.thread_split().layers);
      inputs_.mark_invalid(out, array_.info(), array_.scores_);
    }

   private:
    // Only a library's caller runs a model again. A job has one cache of buffers.
    WarmState* warm_state() const {
      const Graph& graph = array_.graph_;
      const bool suits = !job_.resources().whole_process && !job_.budget().has_cache() &&
                         job_.resources().objective == Objective::speed &&
                         job_.group().size() == 1 && !graph.forward &&
                         volume(graph.nodes.front().extent) <= kMaxWarmPixels;
      return suits ? array_.inference_.warm.get() : nullptr;
    }

    void warn_of_recomputation() {
      const double factor = recompute_factor_of(session_.schedule());
      if (factor <= kRecomputeFactorToWarnOf || job_.resources().objective == Objective::memory)
        return;
      job_.warn(
          message("this budget forces narrow strips, and {} times the work; raise {} to run faster",
                  fixed(factor, 1), option("memory")));
    }

    PlanRequest open_inputs(const Access& access) {
      const Graph& graph = array_.graph_;
      OutputRequest wanted = {.regions = {access.region},
                              .shard = Shard::for_rank(job_.group(), graph.nodes.front().extent),
                              .dtype = array_.info().dtype};
      for (const auto& [node, values] : known_) wanted.known.push_back(node);
      std::vector<Box> regions(graph.input_count);
      for (int i = 0; i < graph.input_count; ++i) regions[i] = input_region(graph, wanted, i);

      PlanRequest request = request_for(job_, *device_, std::move(wanted));
      request.alignment = access.alignment;
      request.band_rows = access.band;
      request.band_pixel_bytes = array_.info().pixel_bytes();
      request.scratch_bytes = File::scratch_free_space(job_.resources().scratch) / 2;
      if (warm_ != nullptr) {
        request.setup_share = 1 / kWarmRuns;
        // Rounded down, so that one run's request equals the next one's.
        request.scratch_bytes =
            static_cast<Index>(std::bit_floor(static_cast<uint64_t>(request.scratch_bytes)));
      }
      if (array_.inference_.tissue) request.max_strip_width = kWidestTissueStrip;
      request.precision = array_.inference_.options.precision;
      request.load = inputs_.open(regions);
      request.emit = access.consumer;
      return request;
    }

    const NetworkArray& array_;
    Job& job_;
    ResumeSlot resume_slot_;
    GlobalValues known_;
    std::unique_ptr<Device> device_;
    Graph graph_;
    InferenceInputs inputs_;
    WarmState* warm_;
    Session session_;
  };

  Inference inference_;
  OutputGeometry scores_;
  Graph graph_;
  mutable ReductionCache reduction_cache_;
};

}  // namespace

void reserve_model(Job& job, const ModelFile& model, const Graph& graph) {
  // Beside the model's own weights, a graph may have transposed or mirrored copies.
  std::set<std::shared_ptr<const void>> seen;
  for (const auto& [name, parameter] : model.parameters) seen.insert(parameter.floats.identity());
  for (const ModelFile::Node& node : model.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.tensor) seen.insert(attribute.tensor->floats.identity());
    }
  }
  Index bytes = model.parameter_bytes();
  job.cost_estimator().add_unloaded(model.unloaded_bytes());
  for (const Graph::Node& node : graph.nodes) {
    const auto* op = node.as<Convolution>();
    if (op == nullptr || !seen.insert(op->weights.identity()).second) continue;
    bytes += op->weights.bytes();
    if (!op->weights.is_loaded()) job.cost_estimator().add_unloaded(op->weights.bytes());
  }
  // A command's time includes reading the model, which takes as long as this many copies.
  constexpr double kCopiesToLoad = 1.5;
  if (job.resources().whole_process)
    job.cost_estimator().commit(WorkEstimate::of(
        WorkKind::fresh_memory, kCopiesToLoad * static_cast<double>(bytes), false));
  // Planning a node takes about as long as moving this many bytes.
  constexpr double kBytesToPlanNode = 16 * kMiB;
  job.cost_estimator().commit(WorkEstimate::of(
      WorkKind::main_memory, kBytesToPlanNode * static_cast<double>(graph.nodes.size()), false));
  job.budget().reserve(bytes +
                       std::max(std::ssize(model.nodes), std::ssize(graph.nodes)) * kBytesPerNode);
}

ArrayPtr apply_to_whole(Inference& inference) {
  Extent given = inference.input().extent;
  const Index planes = inference.options.planes ? std::exchange(given[kZ], 1) : 0;
  Graph graph = inference.graph_at(given);
  if (graph.nodes.front().extent != given) inference.padded = graph.nodes.front().extent;
  OutputGeometry scores = output_geometry_of(graph, given);
  if (inference.options.tta) graph = averaged_over_flips(graph, given, scores.extent);
  if (planes > 0) {
    graph = batch_as_depth(std::move(graph), planes);
    scores.extent[kZ] = planes;
    for (const int a : {kY, kX})
      scores.stride[a] = scores.global ? static_cast<double>(given[a]) : scores.stride[a];
    scores.global = false;
  }
  // The postprocessing joins the graph, so that scores which only become labels are never stored.
  add_postprocessing(graph, inference.options);
  if (const std::optional<int> channel = inference.options.saliency) {
    if (*channel < 0 || *channel >= scores.channels)
      throw UsageError(option("saliency", *channel), "the model's channels are 0 to {}",
                       scores.channels - 1);
    graph = saliency_of(std::move(graph), *channel, scores.extent);
    scores = {given, inference.inputs.front().array->info().channels};
  }
  return std::make_shared<NetworkArray>(inference, scores, std::move(graph));
}

}  // namespace tilewise
