#include "train/execution/tape.hpp"

#include "graph/autodiff/gradient.hpp"
#include "inference/arrays.hpp"
#include "pipeline/run.hpp"
#include "transform/geometry/border.hpp"

namespace tilewise {
namespace {

ArrayInfo info_of(const Graph& graph, int node) {
  return {.rank = graph.rank,
          .extent = graph.nodes[node].extent,
          .channels = graph.nodes[node].channels,
          .channel_axis = true,
          .dtype = DType::f32};
}

}  // namespace

Tape::Tape(ModelFile model, const TrainingMode& training_mode, std::vector<ArrayPtr> images,
           std::optional<OwnedMask> mask)
    : model_(std::move(model)),
      images_(std::move(images)),
      mask_(std::move(mask)),
      graph_(trace(model_, images_.front()->info(), training_mode)) {
  check_batch_norms(graph_, batch(), "give more samples, or freeze it");
  for (const auto& [parameter, node] : graph_.untraced) {
    throw Unsupported(model_.name, "parameter '{}' has no gradient through node {}", parameter,
                      node)
        .with_hint("freeze it");
  }
}

std::set<std::string> Tape::nodes_in_training(const ModelFile& model) {
  const auto is_true = [&](const std::string& value) {
    const auto maker =
        std::ranges::find(model.nodes, std::vector{value}, &ModelFile::Node::outputs);
    if (maker == model.nodes.end() || !maker->attributes.contains("value")) return false;
    const std::optional<Constant>& flag = maker->attributes.find("value")->second.tensor;
    return flag && flag->size() == 1 && (*flag)[0].value != 0;
  };
  std::set<std::string> names;
  for (const ModelFile::Node& node : model.nodes) {
    if ((node.type == "BatchNormalization" && node.outputs.size() > 1) ||
        (node.type == "Dropout" && node.inputs.size() > 2 && is_true(node.inputs[2])))
      names.insert(node.outputs.front());
  }
  return names;
}

Report Tape::run(const Graph& graph, const std::vector<std::vector<ArrayPtr>>& inputs,
                 GlobalValues known, std::span<const StridedPixels> outputs, Schedules& schedules,
                 const Resources& resources,
                 const std::function<void(const Session&)>& read) const {
  const auto take = [&](const OutputRows& piece) {
    for (int n = 0; n < batch(); ++n)
      MemorySink(info_of(graph, graph.outputs.front()), outputs[n]).write(piece.pixels.sample(n));
  };
  GraphWork work = {.graph = graph, .batch = batch(), .masked = mask_.has_value()};
  for (const auto& [node, values] : known) work.known.push_back(node);
  return run_job(resources, [&](Job& job) {
    reserve_model(job, model_, graph);
    job.budget().reserve(model_.largest_parameter_bytes());  // A gradient on its way out.
    const auto readers = std::make_shared<std::vector<std::unique_ptr<Reader>>>();
    RunInputs run = {.known = known, .mask = mask_of(mask_)};
    double pixels = 0;
    const WorkEstimate work_estimate = job.cost_estimator().measure_nested([&] {
      for (const std::vector<ArrayPtr>& samples : inputs) {
        const Box region = Box::of(graph.nodes[run.inputs.size()].extent);
        run.inputs.emplace_back();
        for (const ArrayPtr& array : samples) {
          run.inputs.back().push_back(
              readers->emplace_back(open_with_border(*array, job, region, Border::constant, 0))
                  .get());
          pixels += static_cast<double>(region.volume());
        }
      }
    });
    const auto runner = std::make_shared<GraphRunner>(job, schedules, work_estimate * (1 / pixels));
    const NetworkClaim claim = runner->claim(runner->min_memory_for(work));
    return [&, readers, run, runner, claim] {
      for (const auto& reader : *readers) reader->start();
      runner->basis().memory = claim.granted();
      read(*runner->run(graph, batch(), run, take));
    };
  });
}

Report Tape::forward(std::span<const StridedPixels> outputs, Schedules& schedules,
                     const Resources& resources) {
  return run(graph_, {images_}, {}, outputs, schedules, resources, [&](const Session& session) {
    for (const int node : graph_.results) {
      if (graph_.reduces(node)) statistics_[node] = session.values_of(node);
    }
    moments_ = moments_of(graph_, session, batch(), mask_of(mask_));
  });
}

Report Tape::backward(std::span<const StridedPixels> output_gradients,
                      const GradientOf& gradient_of, std::span<const StridedPixels> image_gradients,
                      Schedules& schedules, const Resources& resources) const {
  Graph graph = graph_;
  graph.results.clear();
  const int seed = add_input_over(graph, graph.outputs.front(), output().channels);
  const Gradient gradient = differentiate(
      std::move(graph), seed,
      {.wrt_input = !image_gradients.empty(), .masked = mask_.has_value(), .batch = batch()});
  if (gradient.graph.outputs.empty() && gradient.layers.empty()) return {};

  GlobalValues known;
  for (const auto& [node, values] : statistics_) {
    if (gradient.node_map[node] >= 0) known[gradient.node_map[node]] = values;
  }
  std::vector<ArrayPtr> arrays;
  for (const StridedPixels& pixels : output_gradients) {
    for (int c = 0; c < output().channels && output().global; ++c)
      known[gradient.node_map[seed]].push_back(*pixels.channel(c).row<float>(0, 0));
    if (!output().global)
      arrays.push_back(memory_array(info_of(graph_, graph_.outputs.front()), pixels));
  }
  return run(gradient.graph, {images_, arrays}, std::move(known), image_gradients, schedules,
             resources, [&](const Session& session) {
               std::vector<float> room;
               for (const LayerGradient& layer : gradient.layers)
                 accumulate_param_grads(
                     gradient.graph, layer, [&](int node) { return session.values_of(node, room); },
                     gradient_of);
             });
}

}  // namespace tilewise
