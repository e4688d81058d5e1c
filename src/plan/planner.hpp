#pragma once

#include <deque>

#include "plan/layering.hpp"
#include "plan/sweeps.hpp"

namespace tilewise {

/// Finds the fastest schedule that fits a number of bytes. It touches no pixels.
///
/// A schedule is a choice of algorithms, a route of tensors to keep between passes, and for each
/// pass a way to sweep it. The candidates for each are the same for every budget, so more bytes
/// never give a slower schedule.
class Planner {
 public:
  Planner(const Graph& graph, PlanRequest request, Device& device);
  Planner(const Planner&) = delete;

  const Graph& graph() const { return graph_; }
  const PlanRequest& request() const { return request_; }
  const Prices& prices() const { return prices_; }

  Index least_bytes();
  /// `bytes` must be at least `least_bytes()`. The result lives as long as the planner.
  const Schedule& plan(Index bytes);
  // The same, with a limit on the host too, which smaller schedules meet sooner.
  Grant least();
  const Schedule& plan(const Grant& grant);

 private:
  struct Route {
    std::vector<Kept> kept;
    Index kept_bytes = 0;
    Index halo_bytes = 0;
    std::vector<Sweeps*> passes;
    std::vector<std::vector<int>> globals;  // By pass, and then those after the last.
  };

  Route route_for(Index memory);
  Route route_of(Outline outline);
  void find_candidates();
  Index fixed_bytes(const Route& route, const Choice& choice) const;
  double seconds_to_set_up(const Route& route, const Choice& choice) const;
  double least_seconds(const Route& route, const Choice& choice) const;
  double least_seconds(const Route& route, const Choice& choice, Index bytes) const;
  std::optional<Schedule> plan_with(const Route& route, const Choice& choice, Index bytes,
                                    Rings how) const;

  const Graph& graph_;
  PlanRequest request_;
  Prices prices_;
  std::deque<Choice> choices_;   // The first is the plainest.
  std::vector<double> seconds_;  // To make all of each node.
  std::deque<Sweeps> sweeps_;    // Routes share many passes.
  std::vector<Route> routes_;    // The first needs the least memory.
  bool has_all_candidates_ = false;
  std::map<Index, Schedule> schedules_;
};

}  // namespace tilewise
