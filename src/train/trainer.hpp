#pragma once

#include "graph/autodiff/gradient.hpp"
#include "train/examples/batch_producer.hpp"
#include "train/examples/targets.hpp"
#include "train/execution/graph_runner.hpp"
#include "train/metrics.hpp"
#include "train/models/trainable_model.hpp"

namespace tilewise {

/// A micro-batch, and what this rank does with it.
struct StepInput {
  SampleBatch micro_batch;
  Resources resources;  ///< The resources of the `ReaderJob` that reads it.
  RankShard rank_shard;
  ProcessGroups groups;
  int whole_batch = 1;     ///< The batch size that batch norms see, over all ranks.
  std::uint64_t seed = 0;  ///< This and `first_sample` seed the dropouts.
  Index first_sample = 0;
};

/// Where gradients go.
struct GradientSink {
  NamedValues values;  ///< Gradients are added to these.
  /// If set, it is told of parameters as soon as nothing more will be added to them.
  std::function<void(const std::string&)> complete;
};

struct StepStats {
  MetricSums metric_sums;
  std::vector<BatchMoments> moments;
};

/// Updates a batch norm's running statistics, where they are among these parameters.
void update_running_stats(const BatchMoments& found, const NamedValues& parameters);

/// Runs a model and its loss on micro-batches. The loss is part of the graph, so neither a
/// per-pixel output nor its gradient is ever whole in memory.
class Trainer {
 public:
  Trainer(ModelFile model, TrainingMode training_mode, Criterion criterion);

  /// Fails if the model cannot take one of the producer's shapes, or its output does not suit.
  void check(const BatchProducer& producer) const;
  /// Fails if the last batch is too small for a batch norm.
  void check_last_batch(const BatchProducer& producer) const;
  /// Calls `use` with the GraphWork of the producer's largest micro-batch.
  void with_largest(const BatchProducer& producer, const RankShard& rank_shard,
                    const std::function<void(const GraphWork&)>& use) const;
  /// Reserves memory in the job's budget for the model, this graph of it, and one parameter's
  /// gradient.
  void reserve(Job& job, const Graph& graph) const;

  /// Adds the rank's part of the gradient of the summed loss to the sink, and the metrics and
  /// moments to `stats`.
  void forward_backward(GraphRunner& runner, const StepInput& step_input, const GradientSink& sink,
                        StepStats& stats) const;
  void evaluate(GraphRunner& runner, const StepInput& step_input, MetricSums& metric_sums) const;

 private:
  /// The model with its loss. The graph's second input is the target.
  struct LossGraph {
    Gradient gradient;
    int loss_node = 0;
  };

  /// Without a StepInput the graph is for validation, and has no gradient.
  LossGraph graph_for(const ArrayInfo& image, int samples, bool masked,
                      const StepInput* step_input) const;
  void check_output(const Graph& graph) const;
  std::unique_ptr<Session> run(GraphRunner& runner, const LossGraph& graph,
                               const StepInput& step_input,
                               const GraphRunner::OnReduced& on_reduced,
                               MetricSums& metric_sums) const;

  ModelFile model_;
  TrainingMode training_mode_;
  Criterion criterion_;
};

}  // namespace tilewise
