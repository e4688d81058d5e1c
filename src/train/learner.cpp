#include "train/learner.hpp"

#include "core/fail.hpp"
#include "graph/fuse.hpp"
#include "stream/network_array.hpp"

namespace tilewise {
namespace {

constexpr int kTarget = 1;

std::string size_of(const Graph& graph, int node) {
  return join(std::span(graph.nodes[node].extent).last(graph.rank), " x ");
}

}  // namespace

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

Learner::LossGraph Learner::graph_for(const ArrayInfo& image, int batch, bool masked,
                                      std::optional<std::uint64_t> seed) const {
  Graph graph = seed ? trace(model_, image, {tracing_.parameters, tracing_.training, *seed})
                     : fuse(lower(model_, image.rank, image.extent, {&image.channels, 1}));
  check_output(graph);
  if (!seed) end_pass_at_one_pixel(graph);
  const int scores = graph.outputs.front();
  std::vector<int> inputs = {scores, add_input_over(graph, scores, criterion_.target_channels)};
  const int tally = add_backward(graph, Tally{criterion_.loss}, inputs, scores,
                                 Tally::size_for(criterion_.outputs));
  graph.nodes[tally].backward_lead.reset();  // A mask applies to it, as it does to any pool.
  graph.results.push_back(tally);
  Gradient gradient;
  if (seed) {
    if (criterion_.loss.kind == Loss::Kind::dice) inputs.push_back(tally);
    const int by_scores =
        add_backward(graph, LossGradient{criterion_.loss}, inputs, scores, criterion_.outputs);
    gradient = differentiate(std::move(graph), by_scores, {.masked = masked, .batch = batch});
  } else {
    graph.outputs.clear();
    gradient.numbers = prune(graph);
    gradient.graph = std::move(graph);
  }
  const int number = gradient.numbers[tally];
  return {std::move(gradient), number};
}

Grant Learner::reserve(Job& job, const GraphRunner& runner, const Feeder& training,
                       const Feeder* validation) const {
  const std::vector<int> known(criterion_.is_dense ? 0 : 1, kTarget);
  Grant least = {0, 0};
  for (const Feeder* feeder : {&training, validation}) {
    if (feeder == nullptr) continue;
    const auto seed = feeder == &training ? std::optional<std::uint64_t>(0) : std::nullopt;
    const auto pixels = [](const Feeder::Shape& shape) { return volume(shape.image.extent); };
    const Feeder::Shape largest = std::ranges::max(feeder->shapes(), {}, pixels);
    const Graph graph =
        graph_for(largest.image, feeder->together(), feeder->uses_tissue(), seed).gradient.graph;
    if (seed) reserve_model(job, model_, graph);
    const Grant own = runner.least_for({graph, feeder->together(), known, feeder->uses_tissue()});
    // A smaller sample's strips may fall less evenly.
    const auto padded = [&](Index bytes) {
      return feeder->shapes().size() > 1 ? bytes + bytes / 4 : bytes;
    };
    least = {std::max(least.bytes, padded(own.bytes)),
             std::max(least.host_bytes, padded(own.host_bytes))};
  }
  job.budget().reserve(model_.largest_parameter_bytes());  // A gradient on its way out.
  return least;
}

std::unique_ptr<Executor> Learner::run(GraphRunner& runner, const LossGraph& graph,
                                       const Feed& feed, const Resources& resources,
                                       Tallies& tallies) const {
  const Graph& nodes = graph.gradient.graph;
  FeedJob job(resources, feed, nodes.nodes.front().extent, criterion_.loss.ignored);
  Executor::Run given = {.inputs = job.start(), .mask = mask_of(feed.tissue)};
  if (!criterion_.is_dense) given.known[kTarget] = feed.values;
  auto executor = runner.run(nodes, static_cast<int>(feed.images.size()), std::move(given));
  tallies.add(executor->values_of(graph.tally), criterion_.outputs);
  return executor;
}

void Learner::learn(GraphRunner& runner, const Feed& feed, const Resources& resources,
                    std::uint64_t seed, const GradientOf& gradient_of, Tallies& tallies,
                    std::vector<BatchMoments>& moments) const {
  const auto batch = static_cast<int>(feed.images.size());
  const LossGraph graph =
      graph_for(feed.images.front()->info(), batch, feed.tissue.has_value(), seed);
  const std::unique_ptr<Executor> executor = run(runner, graph, feed, resources, tallies);
  harvest(graph.gradient, [&](int node) { return executor->values_of(node); }, gradient_of);
  std::ranges::move(moments_of(graph.gradient.graph, *executor, batch, mask_of(feed.tissue)),
                    std::back_inserter(moments));
}

void Learner::evaluate(GraphRunner& runner, const Feed& feed, const Resources& resources,
                       Tallies& tallies) const {
  run(runner, graph_for(feed.images.front()->info(), 1, false, std::nullopt), feed, resources,
      tallies);
}

}  // namespace tilewise
