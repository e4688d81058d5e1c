#pragma once

#include <list>
#include <map>

#include "plan/keeping.hpp"

namespace tilewise {

/// How many rows a step takes: `top` at the input's resolution, fewer in proportion below it, but
/// at least `floor`.
struct Pace {
  Index top = 1;
  Index floor = 1;

  /// Every ring holds its whole tensor, and layers run one after another.
  static constexpr Pace whole() { return {kEndless, kEndless}; }
  static constexpr Index kEndless = Index{1} << 60;
};

struct PlanRequest {
  Goal goal;
  Extent grain{1, 1, 1};  ///< Strips of the outputs start at multiples of this.
  /// The caller's own memory, for each pixel of one row of a strip.
  Index caller_bytes_per_pixel = 0;
  Index widest_strip = Pace::kEndless;  ///< In the input's pixels.
  Index scratch_bytes = 0;              ///< What kept tensors may take on disk.
  std::vector<Pace> paces;              ///< Those to choose from. Empty: the usual ones.
};

/// Finds the fastest schedule that fits a number of bytes. It touches no pixels.
class Planner {
 public:
  Planner(const Graph& graph, PlanRequest request, Device& device);

  /// The part of an input that any schedule reads.
  Box input_region(int input);
  Index least_bytes();
  /// `bytes` must be at least `least_bytes()`.
  Schedule plan(Index bytes);

 private:
  // The sizes of a pass's tasks along one axis, over some number of strips.
  struct Spans {
    std::vector<Index> widest;
    std::vector<double> total;
  };
  struct PassOptions {
    std::vector<Pass> paced;
    std::map<std::pair<int, Index>, Spans> spans;  // By axis and number of strips.
  };
  // One choice of tensors to keep, and the passes that follow from it.
  struct Route {
    std::vector<Kept> kept;
    Index kept_bytes = 0;
    std::vector<PassOptions> passes;
  };
  using Choice = std::vector<const Method*>;  // For each node. Null for an input.
  struct Cost {
    double seconds = 0;
    double arithmetic = 0;
  };

  Route& route_for(Index memory);
  Choice choose_methods(Index most_prepared) const;
  Index fixed_bytes(const Choice& choice, Index& workspace) const;
  const Spans& spans_of(PassOptions& options, int axis, Index count) const;
  Index cut(PassOptions& options, Pass& pass, Index side) const;
  Cost cost_of(PassOptions& options, const Pass& pass, const Choice& choice) const;
  std::optional<Cost> fit(PassOptions& options, const Choice& choice, Index bytes,
                          Pass& chosen) const;
  std::optional<Schedule> plan_with(Route& route, const Choice& choice, Index bytes) const;

  const Graph& graph_;
  PlanRequest request_;
  std::vector<std::vector<Method>> methods_;
  std::vector<double> seconds_;  // To make all of each node.
  std::list<Route> routes_;
};

/// The bytes of a task's ring, and of the host buffer through which it loads or emits.
Index ring_bytes(const Graph& graph, const Task& task, int batch);
Index staging_bytes(const Graph& graph, const Task& task, int batch);

}  // namespace tilewise
