#include "train/learner.hpp"

#include <list>

#include "core/fail.hpp"
#include "graph/backward_nodes.hpp"
#include "graph/fuse.hpp"
#include "stream/network_array.hpp"

namespace tilewise {
namespace {

constexpr int kTarget = 1;

std::string size_of(const Graph& graph, int node) {
  return join(std::span(graph.nodes[node].extent).last(graph.rank), " x ");
}

// Takes each layer's gradient to the parameters as soon as its reductions are complete.
class Harvester {
 public:
  Harvester(const Gradient& gradient, const Company& company, const GradientSink& sink)
      : gradient_(gradient), company_(company), sink_(sink) {
    for (const LayerGradient& layer : gradient.layers) {
      std::vector<int>& nodes = awaited_.emplace_back(&layer, layer.filters).second;
      if (layer.sums >= 0) nodes.push_back(layer.sums);
      for (const std::string& name : layer.lineage.parameters()) ++layers_left_[name];
    }
  }

  void take(const Executor& executor, int reduced) {
    std::erase_if(awaited_, [&](auto& entry) {
      auto& [layer, nodes] = entry;
      std::erase(nodes, reduced);
      if (nodes.empty()) take(executor, *layer);
      return nodes.empty();
    });
  }

  void finish(const Executor& executor) {
    for (const auto& [layer, nodes] : awaited_) take(executor, *layer);
  }

 private:
  void take(const Executor& executor, const LayerGradient& layer) {
    std::vector<float> room;
    const auto read = [&](int node) {
      return company_.counts(gradient_.graph, node) ? executor.values_of(node, room)
                                                    : std::span<const float>();
    };
    harvest(gradient_.graph, layer, read,
            [&](const std::string& name) { return sink_.values.at(name); });
    for (const std::string& name : layer.lineage.parameters()) {
      if (--layers_left_[name] == 0 && sink_.complete) sink_.complete(name);
    }
  }

  const Gradient& gradient_;
  const Company& company_;
  const GradientSink& sink_;
  std::list<std::pair<const LayerGradient*, std::vector<int>>> awaited_;  // With the nodes to come.
  std::map<std::string, int> layers_left_;                                // By parameter.
};

}  // namespace

void follow(const BatchMoments& found, const NamedValues& parameters) {
  const auto move = [&](const std::string& name, const std::vector<float>& values) {
    const auto running = parameters.find(name);
    for (size_t c = 0; running != parameters.end() && c < values.size(); ++c)
      running->second[c] =
          std::lerp(values[c], running->second[c], static_cast<float>(found.running.momentum));
  };
  move(found.running.mean, found.mean);
  move(found.running.variance, found.variance);
}

Learner::Learner(ModelFile model, Tracing tracing, Criterion criterion)
    : model_(std::move(model)), tracing_(std::move(tracing)), criterion_(std::move(criterion)) {}

void Learner::check_output(const Graph& graph) const {
  const int output = graph.outputs.front();
  const Graph::Node& scores = graph.nodes[output];
  if (criterion_.is_dense && (scores.global || scores.extent != graph.nodes.front().extent)) {
    fail(Fault::usage, "{} makes {} pixels of {}; for masks, use a model that keeps the size",
         model_.name, size_of(graph, output), size_of(graph, 0));
  }
  if (!criterion_.is_dense && volume(scores.extent) > 1) {
    fail(Fault::usage,
         "{} makes a map of {} pixels; give it masks, or use a model that ends in a pool",
         model_.name, size_of(graph, output));
  }
}

void Learner::check(const Feeder& feeder) const {
  for (const Feeder::Shape& shape : feeder.shapes()) {
    const ArrayInfo& image = shape.image;
    feeder.examples().at(shape.example, [&] {
      check_output(lower(model_, image.rank, image.extent, {&image.channels, 1}));
    });
  }
}

void Learner::check_last_batch(const Feeder& feeder) const {
  const auto batch = static_cast<int>((feeder.examples().count - 1) % feeder.together() + 1);
  for (const Feeder::Shape& shape : feeder.shapes()) {
    if (batch > 1 || tracing_.training.empty()) return;
    check_batch_norms(
        trace(model_, shape.image, tracing_), batch,
        R"(choose a batch_size that leaves no sample alone, or batch_norm = "frozen")");
  }
}

Learner::LossGraph Learner::graph_for(const ArrayInfo& image, int samples, bool masked,
                                      const Lesson* lesson) const {
  const bool learns = lesson != nullptr;
  Graph graph = learns ? trace(model_, image,
                               {.parameters = tracing_.parameters,
                                .training = tracing_.training,
                                .seed = lesson->seed,
                                .first_sample = lesson->first_sample})
                       : fuse(lower(model_, image.rank, image.extent, {&image.channels, 1}));
  check_output(graph);
  if (!learns) end_pass_at_one_pixel(graph);
  const int scores = graph.outputs.front();
  std::vector<int> inputs = {scores, add_input_over(graph, scores, criterion_.target_channels)};
  const int tally = add_backward(graph, Tally{criterion_.loss}, inputs, scores,
                                 Tally::size_for(criterion_.outputs));
  graph.nodes[tally].backward_lead.reset();  // A mask applies to it, as it does to any pool.
  graph.results.push_back(tally);
  Gradient gradient;
  if (learns) {
    if (criterion_.loss.kind == Loss::Kind::dice) inputs.push_back(tally);
    const int by_scores =
        add_backward(graph, LossGradient{criterion_.loss}, inputs, scores, criterion_.outputs);
    gradient = differentiate(std::move(graph), by_scores,
                             {.masked = masked, .batch = lesson->whole_batch, .samples = samples});
  } else {
    graph.outputs.clear();
    gradient.numbers = prune(graph);
    gradient.graph = std::move(graph);
  }
  const int number = gradient.numbers[tally];
  return {std::move(gradient), number};
}

void Learner::with_largest(const Feeder& feeder, const Portion& portion,
                           const std::function<void(const GraphWork&)>& use) const {
  const auto pixels = [](const Feeder::Shape& shape) { return volume(shape.image.extent); };
  const Feeder::Shape largest = std::ranges::max(feeder.shapes(), {}, pixels);
  const Lesson lesson = {.whole_batch = feeder.together()};
  const bool learns = feeder.purpose() == Feeder::Purpose::training;
  const LossGraph graph =
      graph_for(largest.image, feeder.together(), feeder.uses_tissue(), learns ? &lesson : nullptr);
  const std::vector<int> known(criterion_.is_dense ? 0 : 1, kTarget);
  use({graph.gradient.graph, feeder.together(), known, feeder.uses_tissue(), portion});
}

void Learner::reserve(Job& job, const Graph& graph) const {
  reserve_model(job, model_, graph);
  job.budget().reserve(model_.largest_parameter_bytes());  // A gradient on its way out.
}

std::unique_ptr<Executor> Learner::run(GraphRunner& runner, const LossGraph& graph,
                                       const Lesson& lesson, Executor::Run given,
                                       Tallies& tallies) const {
  const Graph& nodes = graph.gradient.graph;
  const Feed& feed = lesson.feed;
  const auto region_of = [&](int input) {
    return input_region(
        nodes, {.shard = lesson.portion.shard, .by_layers = lesson.portion.by_layers}, input);
  };
  FeedJob job(lesson.resources, feed,
              {region_of(0), criterion_.is_dense ? region_of(kTarget) : Box{}},
              criterion_.loss.ignored);
  given.inputs = job.start();
  given.company = lesson.company;
  given.mask = mask_of(feed.tissue);
  if (!criterion_.is_dense) given.known[kTarget] = feed.values;
  auto executor =
      runner.run(nodes, static_cast<int>(feed.images.size()), std::move(given), {}, lesson.portion);
  tallies.add(executor->values_of(graph.tally), criterion_.outputs);
  return executor;
}

void Learner::learn(GraphRunner& runner, const Lesson& lesson, const GradientSink& sink,
                    Findings& findings) const {
  const Feed& feed = lesson.feed;
  const LossGraph graph =
      graph_for(feed.images.front()->info(), static_cast<int>(feed.images.size()),
                feed.tissue.has_value(), &lesson);
  Harvester harvester(graph.gradient, lesson.company, sink);
  const auto on_reduced = [&](const Executor& executor, int node) {
    harvester.take(executor, node);
  };
  const auto executor = run(runner, graph, lesson, {.on_reduced = on_reduced}, findings.tallies);
  harvester.finish(*executor);
  std::ranges::move(
      moments_of(graph.gradient.graph, *executor, lesson.whole_batch, mask_of(feed.tissue)),
      std::back_inserter(findings.moments));
}

void Learner::evaluate(GraphRunner& runner, const Lesson& lesson, Tallies& tallies) const {
  const auto& images = lesson.feed.images;
  run(runner, graph_for(images.front()->info(), static_cast<int>(images.size()), false, nullptr),
      lesson, {}, tallies);
}

}  // namespace tilewise
