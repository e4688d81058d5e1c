#pragma once

#include <map>

#include "plan/pass_cost.hpp"
#include "plan/steps.hpp"

namespace tilewise {

/// The candidates for running one pass: each set of StepSizes, in strips of each width, with or
/// without a ThreadSplit. They do not depend on the budget, so a larger budget only lets more of
/// them fit.
class PassCandidates {
 public:
  /// The graph and the request must outlive it, and so must each algorithm set.
  PassCandidates(const Graph& graph, const PlanRequest& request, Pass pass);

  const Pass& pass() const { return pass_; }
  /// Groups are chosen once, for these algorithms, and are reused for every set that `has_groups`.
  void group_for(const AlgorithmSet& algorithm_set) { grouping_set_ = &algorithm_set; }

  /// Returns a lower bound on the time of any candidate with these algorithms.
  double min_seconds(const AlgorithmSet& algorithm_set) const;
  /// Returns a tighter bound, for the candidates that fit these bytes. It is infinite if none can.
  double min_seconds(const AlgorithmSet& algorithm_set, Index bytes);
  std::optional<Pass> fastest(const AlgorithmSet& algorithm_set, Index bytes, RingSizing how);
  /// Returns the memory of the shortest steps in the narrowest strips.
  Index min_bytes(const AlgorithmSet& algorithm_set);

  /// Returns about how much memory the candidates that it has listed take.
  Index held_bytes() const { return held_bytes_; }
  /// Frees those. They are listed again if they are needed.
  void forget();

 private:
  // A candidate's cost is estimated from a few of its strips, and without simulating its steps, so
  // its bytes are only a bound until it is instantiated.
  struct Candidate {
    Index min_bytes = 0;
    size_t step_sizes = 0;
    Extent strips{};
    bool splits_threads = false;
    bool is_costed = true;  // Otherwise it stands for all step sizes, and its time is a bound.
  };
  using CandidateQueue = std::multimap<double, Candidate>;  // Ordered by time.
  // The sizes of the tasks along one axis, over some number of strips.
  struct Spans {
    std::vector<Index> widest;
    std::vector<double> total;
  };
  // The pass with or without its groups, and what is known of its tasks.
  struct Layout {
    Pass pass;
    std::map<std::tuple<int, Index, bool>, Spans> spans;
    // For each task: its `window_rows` and `shared_rows`.
    std::map<StepSizes, std::vector<std::array<Index, 2>>> windows;
    // For each task: its `ring_rows` and `window_rows`.
    std::map<std::pair<StepSizes, RingSizing>, std::vector<std::array<Index, 2>>> rings;
  };
  // The candidates of one algorithm set.
  struct CandidateSet {
    Layout* layout = nullptr;
    Pass pass;  // Its groups have the set's algorithms.
    std::vector<StepSizes> step_size_options;
    CandidateQueue list;
  };

  CandidateSet& candidates_for(const AlgorithmSet& algorithm_set);
  /// Returns the first candidate from this one on that has a cost, and may fit.
  CandidateQueue::iterator next_candidate(const AlgorithmSet& algorithm_set, Index bytes,
                                          CandidateQueue::iterator from);
  void estimate_cost(const AlgorithmSet& algorithm_set, double bound, const Extent& strips);
  double min_seconds(const AlgorithmSet& algorithm_set, const Pass& pass) const;
  const Spans& spans_of(CandidateSet& set, int axis, Index count, bool exact) const;
  void set_step_sizes(CandidateSet& set, const StepSizes& step_sizes, Pass& pass) const;
  void cut(CandidateSet& set, const Extent& strips, bool exact, Pass& pass) const;
  std::optional<Pass> instantiate(const AlgorithmSet& algorithm_set, const StepSizes& step_sizes,
                                  const Candidate& candidate, RingSizing how);

  const Graph& graph_;
  const PlanRequest& request_;
  Pass pass_;
  std::vector<Extent> cuts_;  // Strips along each axis, fewest first.
  const AlgorithmSet* grouping_set_ = nullptr;
  Layout plain_;
  std::optional<Layout> grouped_;
  std::map<const AlgorithmSet*, CandidateSet> candidates_;
  Index held_bytes_ = 0;
};

}  // namespace tilewise
