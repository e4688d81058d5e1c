#include "train/execution/graph_runner.hpp"

#include <deque>

#include "base/error.hpp"
#include "graph/autodiff/gradient.hpp"
#include "graph/describe.hpp"
#include "graph/passes.hpp"
#include "pipeline/run.hpp"
#include "platform/file.hpp"

namespace tilewise {
namespace {

constexpr size_t kMostSchedules = 8;

// How many of a node's pixels enter a statistic. If a mask leaves none, all do.
Index pixels_counted(const Graph& graph, int node, const std::optional<Mask>& mask) {
  const Box all = Box::of(graph.nodes[node].extent);
  Index count = 0;
  if (mask && !graph.nodes[node].global) {
    for (const Box& part : ResampledMask(*mask, graph, node).wanted_in(all)) count += part.volume();
  }
  return count > 0 ? count : all.volume();
}

class ShareReader final : public Reader {
 public:
  ShareReader(const Mask& mask, const Graph& graph, int node)
      : over_(mask, graph, node),
        counts_all_(over_.is_empty()),
        share_(make_pixel(DType::f32, 1,
                          std::array{1 / static_cast<double>(pixels_counted(graph, node, mask))})) {
  }

  void read(const View& out) override {
    fill_pixels(out, share_);
    if (!counts_all_) over_.zero_outside(out);
  }

 private:
  ResampledMask over_;
  bool counts_all_;
  Pixel share_;
};

}  // namespace

PlanBasis PlanBasis::current(Job& job, const Device& device) {
  return {.scratch_bytes = File::scratch_free_space(job.resources().scratch) / 2,
          .rates = job.rates().table(),
          .factors = request_for(job, device, {}).factors};
}

GraphRunner::GraphRunner(Job& job, Schedules& schedules, const WorkEstimate& load,
                         Precision precision)
    : job_(job),
      schedules_(schedules),
      load_(load),
      precision_(precision),
      device_(open_device(job)),
      basis_(PlanBasis::current(job, *device_)) {}

OutputRequest GraphWork::output_request() const {
  OutputRequest wanted = {.batch = batch,
                          .known = known,
                          .shard = rank_shard.shard,
                          .exchanges_halos = rank_shard.exchanges_halos};
  for (const int output : graph.outputs)
    wanted.regions.push_back(Box::of(graph.nodes[output].extent));
  return wanted;
}

PlanRequest GraphRunner::request_for(const GraphWork& work) const {
  PlanRequest request = tilewise::request_for(job_, *device_, work.output_request());
  if (work.masked) request.max_strip_width = kWidestTissueStrip;
  // A norm cancels most of a gradient, and each ReLU that rounding flips then counts in full.
  if (std::ranges::any_of(work.graph.nodes,
                          [](const Graph::Node& node) { return node.as<Normalize>() != nullptr; }))
    request.allows = [](const AlgorithmInfo& algorithm) { return !algorithm.is_less_accurate; };
  request.scratch_bytes = basis_.scratch_bytes;
  request.rates = Rates(basis_.rates);
  request.load = load_;
  request.maps_memory = !job_.budget().is_pooling();
  request.precision = precision_;
  request.factors = basis_.factors;
  request.timings.reset();  // They could change before a run is resumed.
  return request;
}

MemoryLimit GraphRunner::min_memory_for(const GraphWork& work) const {
  return Session(job_, *device_, work.graph, request_for(work)).min_memory();
}

NetworkClaim GraphRunner::claim(const MemoryLimit& least) const {
  return {job_, *device_, least, [] { return MemoryLimit{}; }};
}

const Schedule& GraphRunner::schedule_for(const GraphWork& work) {
  std::string key =
      text("{} {} {} {} {} {} {} {}", job_.resources().device, basis_.memory.bytes,
           basis_.memory.host_bytes, job_.threads(), work.batch, int{work.masked},
           join(std::vector<int>(work.known.begin(), work.known.end())), join(work.graph.outputs));
  key += text(" {} {} {}", join(work.rank_shard.shard.grid), work.rank_shard.shard.rank,
              int{work.rank_shard.exchanges_halos});
  for (int i = 0; i < std::ssize(work.graph.nodes); ++i) {
    const Graph::Node& node = work.graph.nodes[i];
    key +=
        text(";{} {} {}", describe_operation(work.graph, i), join(node.extent), join(node.inputs));
  }
  if (const auto known = schedules_.find(key); known != schedules_.end()) return known->second;
  if (schedules_.size() >= kMostSchedules) schedules_.clear();
  const Session session(job_, *device_, work.graph, request_for(work));
  const MemoryLimit least = session.min_memory();
  const Index lack = least.bytes - basis_.memory.bytes;
  const bool has_own_memory = device_->memory_space() == MemorySpace::device;
  if (has_own_memory && lack > 0)
    throw BudgetError("a sample needs {} more of the GPU", format_bytes(lack))
        .with_hint("raise {}", option("device-memory"));
  if (const Index here = has_own_memory ? least.host_bytes - basis_.memory.host_bytes : lack;
      here > 0)
    throw BudgetTooSmall(job_.resources().memory, job_.resources().memory + 2 * here);
  return schedules_[key] = session.plan(basis_.memory);
}

std::unique_ptr<Session> GraphRunner::run(const Graph& graph, int batch, RunInputs run,
                                          const TakeRows& take, const RankShard& rank_shard,
                                          const OnReduced& on_reduced) {
  GraphWork work = {
      .graph = graph, .batch = batch, .masked = run.mask.has_value(), .rank_shard = rank_shard};
  for (const auto& [node, values] : run.known) work.known.push_back(node);
  std::deque<ShareReader> shares;
  for (auto input = static_cast<int>(run.inputs.size()); input < graph.input_count; ++input)
    run.inputs.emplace_back(batch, &shares.emplace_back(run.mask.value(), graph, input));
  const Schedule& schedule = schedule_for(work);
  peak_activation_bytes_ =
      std::max(peak_activation_bytes_,
               schedule.checkpoint_bytes + schedule.halo_bytes + schedule.sweep_bytes);
  auto session = std::make_unique<Session>(job_, *device_, graph, schedule, batch);
  if (on_reduced) run.on_reduced = std::bind_front(on_reduced, std::cref(*session));
  session->run(std::move(run), take);
  return session;
}

Graph trace(const ModelFile& model, const ArrayInfo& input, const TrainingMode& training_mode) {
  Graph graph = fuse(lower(model, input.rank, input.extent, {&input.channels, 1},
                           {model.outputs.data(), 1}, &training_mode),
                     FusionMode::gradient);
  // These are left out, so that a backward run has a first pass too, and can keep its tensors.
  const std::vector<int> pools = end_pass_at_one_pixel(graph);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    if ((graph.reduces(i) && std::ranges::count(pools, i) == 0) ||
        graph.nodes[i].param_provenance.running)
      graph.results.push_back(i);
  }
  add_argmax_nodes(graph);
  return graph;
}

void check_batch_norms(const Graph& graph, int batch, std::string_view remedy) {
  for (const Graph::Node& node : graph.nodes) {
    if (node.param_provenance.running && batch * volume(graph.nodes[node.inputs[0]].extent) == 1)
      throw UsageError("batch norm '{}' would train on one value for each channel", node.name)
          .with_hint("{}", remedy);
  }
}

std::vector<BatchMoments> moments_of(const Graph& graph, const Session& session, int batch,
                                     const std::optional<Mask>& mask) {
  std::vector<BatchMoments> all;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Graph::Node& node = graph.nodes[i];
    if (!node.param_provenance.running) continue;
    const std::vector<float> values = session.values_of(i);
    const auto count = static_cast<double>(batch * pixels_counted(graph, node.inputs[0], mask));
    const Index channels = node.channels / 2;
    BatchMoments& moments = all.emplace_back(
        *node.param_provenance.running, std::vector(values.begin(), values.begin() + channels));
    for (const double factor : std::span(values).subspan(channels, channels)) {
      const double variance = std::max(1 / (factor * factor) - node.as<GlobalPool>()->epsilon, 0.0);
      moments.variance.push_back(static_cast<float>(variance * count / std::max(count - 1, 1.0)));
    }
  }
  return all;
}

OwnedMask::OwnedMask(const View& plane, Index cell, Index margin)
    : cell_(cell), extent_(plane.box.extent()), rows_(extent_[kY]) {
  const auto around = [&](int axis, Index i) {
    return intersect({i - margin, i + margin + 1}, plane.box[axis]);
  };
  for (Index y = 0; y < extent_[kY]; ++y) {
    std::vector<Interval>& runs = rows_[y];
    for (Index x = 0; x < extent_[kX]; ++x) {
      bool found = false;
      for (Index k = around(kY, y).begin; k < around(kY, y).end; ++k)
        found = found || *plane.at<std::uint8_t>(0, k, x) != 0;
      if (!found) continue;
      if (runs.empty() || runs.back().end < around(kX, x).begin) runs.emplace_back();
      runs.back() = hull(runs.back(), around(kX, x));
    }
  }
}

}  // namespace tilewise
