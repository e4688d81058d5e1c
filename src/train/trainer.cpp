#include "train/trainer.hpp"

#include <list>

#include "base/error.hpp"
#include "graph/autodiff/gradient.hpp"
#include "graph/passes.hpp"
#include "inference/arrays.hpp"

namespace tilewise {
namespace {

constexpr int kTarget = 1;

std::string size_of(const Graph& graph, int node) {
  return join(std::span(graph.nodes[node].extent).last(graph.rank), " x ");
}

// Takes each layer's gradient to the parameters as soon as its reductions are complete.
class ParamGradCollector {
 public:
  ParamGradCollector(const Gradient& gradient, const ProcessGroups& groups,
                     const GradientSink& sink)
      : gradient_(gradient), groups_(groups), sink_(sink) {
    for (const LayerGradient& layer : gradient.layers) {
      std::vector<int>& nodes = awaited_.emplace_back(&layer, layer.weight_nodes).second;
      if (layer.sums >= 0) nodes.push_back(layer.sums);
      for (const std::string& name : layer.param_provenance.parameters()) ++layers_left_[name];
    }
  }

  void take(const Session& session, int reduced) {
    std::erase_if(awaited_, [&](auto& entry) {
      auto& [layer, nodes] = entry;
      std::erase(nodes, reduced);
      if (nodes.empty()) take(session, *layer);
      return nodes.empty();
    });
  }

  void finish(const Session& session) {
    for (const auto& [layer, nodes] : awaited_) take(session, *layer);
  }

 private:
  void take(const Session& session, const LayerGradient& layer) {
    std::vector<float> room;
    const auto read = [&](int node) {
      return groups_.contributes(gradient_.graph, node) ? session.values_of(node, room)
                                                        : std::span<const float>();
    };
    accumulate_param_grads(gradient_.graph, layer, read,
                           [&](const std::string& name) { return sink_.values.at(name); });
    for (const std::string& name : layer.param_provenance.parameters()) {
      if (--layers_left_[name] == 0 && sink_.complete) sink_.complete(name);
    }
  }

  const Gradient& gradient_;
  const ProcessGroups& groups_;
  const GradientSink& sink_;
  std::list<std::pair<const LayerGradient*, std::vector<int>>> awaited_;  // With the nodes to come.
  std::map<std::string, int> layers_left_;                                // By parameter.
};

}  // namespace

void update_running_stats(const BatchMoments& found, const NamedValues& parameters) {
  const auto move = [&](const std::string& name, const std::vector<float>& values) {
    const auto running = parameters.find(name);
    for (size_t c = 0; running != parameters.end() && c < values.size(); ++c)
      running->second[c] =
          std::lerp(values[c], running->second[c], static_cast<float>(found.running.momentum));
  };
  move(found.running.mean, found.mean);
  move(found.running.variance, found.variance);
}

Trainer::Trainer(ModelFile model, TrainingMode training_mode, Criterion criterion)
    : model_(std::move(model)),
      training_mode_(std::move(training_mode)),
      criterion_(std::move(criterion)) {}

void Trainer::check_output(const Graph& graph) const {
  const int output = graph.outputs.front();
  const Graph::Node& scores = graph.nodes[output];
  if (criterion_.is_dense && (scores.global || scores.extent != graph.nodes.front().extent)) {
    throw UsageError("{} makes {} pixels of {}", model_.name, size_of(graph, output),
                     size_of(graph, 0))
        .with_hint("for masks, use a model that keeps the size");
  }
  if (!criterion_.is_dense && volume(scores.extent) > 1) {
    throw UsageError("{} makes a map of {} pixels", model_.name, size_of(graph, output))
        .with_hint("give it masks, or use a model that ends in a pool");
  }
}

void Trainer::check(const BatchProducer& producer) const {
  for (const BatchProducer::Shape& shape : producer.shapes()) {
    const ArrayInfo& image = shape.image;
    producer.examples().with_context(shape.example, [&] {
      check_output(lower(model_, image.rank, image.extent, {&image.channels, 1}));
    });
  }
}

void Trainer::check_last_batch(const BatchProducer& producer) const {
  const auto batch =
      static_cast<int>((producer.examples().count - 1) % producer.micro_batch_size() + 1);
  for (const BatchProducer::Shape& shape : producer.shapes()) {
    if (batch > 1 || training_mode_.training.empty()) return;
    check_batch_norms(
        trace(model_, shape.image, training_mode_), batch,
        R"(choose a batch_size that leaves no sample alone, or batch_norm = "frozen")");
  }
}

Trainer::LossGraph Trainer::graph_for(const ArrayInfo& image, int samples, bool masked,
                                      const StepInput* step_input) const {
  const bool learns = step_input != nullptr;
  Graph graph = learns ? trace(model_, image,
                               {.parameters = training_mode_.parameters,
                                .training = training_mode_.training,
                                .seed = step_input->seed,
                                .first_sample = step_input->first_sample})
                       : fuse(lower(model_, image.rank, image.extent, {&image.channels, 1}));
  check_output(graph);
  if (!learns) end_pass_at_one_pixel(graph);
  const int scores = graph.outputs.front();
  std::vector<int> inputs = {scores, add_input_over(graph, scores, criterion_.target_channels)};
  const int loss_reduce = add_backward(graph, LossReduce{criterion_.loss}, inputs, scores,
                                       LossReduce::size_for(criterion_.outputs));
  graph.nodes[loss_reduce]
      .backward_offset.reset();  // A mask applies to it, as it does to any pool.
  graph.results.push_back(loss_reduce);
  Gradient gradient;
  if (learns) {
    if (criterion_.loss.kind == Loss::Kind::dice) inputs.push_back(loss_reduce);
    const int by_scores =
        add_backward(graph, LossGradient{criterion_.loss}, inputs, scores, criterion_.outputs);
    gradient =
        differentiate(std::move(graph), by_scores,
                      {.masked = masked, .batch = step_input->whole_batch, .samples = samples});
  } else {
    graph.outputs.clear();
    gradient.node_map = prune(graph);
    gradient.graph = std::move(graph);
  }
  const int number = gradient.node_map[loss_reduce];
  return {std::move(gradient), number};
}

void Trainer::with_largest(const BatchProducer& producer, const RankShard& rank_shard,
                           const std::function<void(const GraphWork&)>& use) const {
  const auto pixels = [](const BatchProducer::Shape& shape) { return volume(shape.image.extent); };
  const BatchProducer::Shape largest = std::ranges::max(producer.shapes(), {}, pixels);
  const StepInput step_input = {.whole_batch = producer.micro_batch_size()};
  const bool learns = producer.purpose() == BatchProducer::Purpose::training;
  const LossGraph graph = graph_for(largest.image, producer.micro_batch_size(),
                                    producer.uses_tissue(), learns ? &step_input : nullptr);
  const std::vector<int> known(criterion_.is_dense ? 0 : 1, kTarget);
  use({graph.gradient.graph, producer.micro_batch_size(), known, producer.uses_tissue(),
       rank_shard});
}

void Trainer::reserve(Job& job, const Graph& graph) const {
  reserve_model(job, model_, graph);
  job.budget().reserve(model_.largest_parameter_bytes());  // A gradient on its way out.
}

std::unique_ptr<Session> Trainer::run(GraphRunner& runner, const LossGraph& graph,
                                      const StepInput& step_input,
                                      const GraphRunner::OnReduced& on_reduced,
                                      MetricSums& metric_sums) const {
  const Graph& nodes = graph.gradient.graph;
  const SampleBatch& micro_batch = step_input.micro_batch;
  const auto region_of = [&](int input) {
    return input_region(nodes,
                        {.shard = step_input.rank_shard.shard,
                         .exchanges_halos = step_input.rank_shard.exchanges_halos},
                        input);
  };
  ReaderJob job(step_input.resources, micro_batch,
                {region_of(0), criterion_.is_dense ? region_of(kTarget) : Box{}},
                criterion_.loss.ignored);
  RunInputs given = {.inputs = job.start()};
  given.groups = step_input.groups;
  given.mask = mask_of(micro_batch.tissue);
  if (!criterion_.is_dense) given.known[kTarget] = micro_batch.values;
  auto session = runner.run(nodes, static_cast<int>(micro_batch.images.size()), std::move(given),
                            {}, step_input.rank_shard, on_reduced);
  metric_sums.add(session->values_of(graph.loss_node), criterion_.outputs);
  return session;
}

void Trainer::forward_backward(GraphRunner& runner, const StepInput& step_input,
                               const GradientSink& sink, StepStats& stats) const {
  const SampleBatch& micro_batch = step_input.micro_batch;
  const LossGraph graph =
      graph_for(micro_batch.images.front()->info(), static_cast<int>(micro_batch.images.size()),
                micro_batch.tissue.has_value(), &step_input);
  ParamGradCollector collector(graph.gradient, step_input.groups, sink);
  const auto on_reduced = [&](const Session& session, int node) { collector.take(session, node); };
  const auto session = run(runner, graph, step_input, on_reduced, stats.metric_sums);
  collector.finish(*session);
  std::ranges::move(moments_of(graph.gradient.graph, *session, step_input.whole_batch,
                               mask_of(micro_batch.tissue)),
                    std::back_inserter(stats.moments));
}

void Trainer::evaluate(GraphRunner& runner, const StepInput& step_input,
                       MetricSums& metric_sums) const {
  const auto& images = step_input.micro_batch.images;
  run(runner, graph_for(images.front()->info(), static_cast<int>(images.size()), false, nullptr),
      step_input, {}, metric_sums);
}

}  // namespace tilewise
