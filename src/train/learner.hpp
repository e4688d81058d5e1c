#pragma once

#include "graph/harvest.hpp"
#include "train/examples/feeder.hpp"
#include "train/examples/targets.hpp"
#include "train/graph_runner.hpp"
#include "train/metrics.hpp"

namespace tilewise {

/// Runs a model and its loss on feeds. The loss is part of the graph, so neither a dense output nor
/// its gradient is ever whole in memory.
class Learner {
 public:
  Learner(ModelFile model, Tracing tracing, Criterion criterion);

  /// Fails if the model cannot take one of the feeder's shapes, or its output does not suit.
  void check(const Feeder& feeder) const;
  /// Fails if that is too small for a batch norm.
  void check_last_batch(const Feeder& feeder) const;
  /// Sets aside what the graphs for the feeder's largest samples hold, and returns the least memory
  /// for their schedules.
  Grant reserve(Job& job, const GraphRunner& runner, const Feeder& training,
                const Feeder* validation) const;

  /// Adds the gradient of the tally's `loss_sum`, and appends what batch norms found.
  void learn(GraphRunner& runner, const Feed& feed, const Resources& resources, std::uint64_t seed,
             const GradientOf& gradient_of, Tallies& tallies,
             std::vector<BatchMoments>& moments) const;
  void evaluate(GraphRunner& runner, const Feed& feed, const Resources& resources,
                Tallies& tallies) const;

 private:
  /// Its second input is the target.
  struct LossGraph {
    Gradient gradient;
    int tally = 0;
  };

  /// Without a seed for its dropouts it is for validation, and has no gradient.
  LossGraph graph_for(const ArrayInfo& image, int batch, bool masked,
                      std::optional<std::uint64_t> seed) const;
  void check_output(const Graph& graph) const;
  std::unique_ptr<Executor> run(GraphRunner& runner, const LossGraph& graph, const Feed& feed,
                                const Resources& resources, Tallies& tallies) const;

  ModelFile model_;
  Tracing tracing_;
  Criterion criterion_;
};

}  // namespace tilewise
