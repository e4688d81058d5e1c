#pragma once

#include "graph/harvest.hpp"
#include "train/examples/feeder.hpp"
#include "train/examples/targets.hpp"
#include "train/graph_runner.hpp"
#include "train/metrics.hpp"
#include "train/models/trainee.hpp"

namespace tilewise {

/// A feed, and what this rank does with it.
struct Lesson {
  Feed feed;
  Resources resources;  ///< For the job that reads it.
  Portion portion;
  Company company;
  int whole_batch = 1;  ///< Its samples, and those of other ranks that batch norms see with them.
  std::uint64_t seed = 0;  ///< For dropouts, as is the next.
  Index first_sample = 0;
};

/// Where gradients go.
struct GradientSink {
  NamedValues values;  ///< To be added to.
  /// If set, it is told of parameters as soon as nothing more will be added to them.
  std::function<void(const std::string&)> complete;
};

struct Findings {
  Tallies tallies;
  std::vector<BatchMoments> moments;
};

/// Moves a batch norm's running statistics, where they are among these parameters.
void follow(const BatchMoments& found, const NamedValues& parameters);

/// Runs a model and its loss on feeds. The loss is part of the graph, so neither a dense output nor
/// its gradient is ever whole in memory.
class Learner {
 public:
  Learner(ModelFile model, Tracing tracing, Criterion criterion);

  /// Fails if the model cannot take one of the feeder's shapes, or its output does not suit.
  void check(const Feeder& feeder) const;
  /// Fails if that is too small for a batch norm.
  void check_last_batch(const Feeder& feeder) const;
  /// Gives `use` the work of the feeder's largest feed.
  void with_largest(const Feeder& feeder, const Portion& portion,
                    const std::function<void(const GraphWork&)>& use) const;
  /// Sets aside what the model and such a graph of it hold.
  void reserve(Job& job, const Graph& graph) const;

  /// Adds the rank's part of the gradient of the tally's `loss_sum`, and what else it finds.
  void learn(GraphRunner& runner, const Lesson& lesson, const GradientSink& sink,
             Findings& findings) const;
  void evaluate(GraphRunner& runner, const Lesson& lesson, Tallies& tallies) const;

 private:
  /// Its second input is the target.
  struct LossGraph {
    Gradient gradient;
    int tally = 0;
  };

  /// Without a lesson it is for validation, and has no gradient.
  LossGraph graph_for(const ArrayInfo& image, int samples, bool masked, const Lesson* lesson) const;
  void check_output(const Graph& graph) const;
  std::unique_ptr<Executor> run(GraphRunner& runner, const LossGraph& graph, const Lesson& lesson,
                                Executor::Run given, Tallies& tallies) const;

  ModelFile model_;
  Tracing tracing_;
  Criterion criterion_;
};

}  // namespace tilewise
