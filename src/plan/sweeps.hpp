#pragma once

#include <map>

#include "plan/pace.hpp"
#include "plan/steps.hpp"

namespace tilewise {

/// The ways to sweep one pass: each pace, in strips of each width, with the threads together or
/// divided. They do not depend on the budget, so more of it can only add faster ones.
class Sweeps {
 public:
  /// The graph and the request must outlive it, and so must each choice.
  Sweeps(const Graph& graph, const PlanRequest& request, Pass pass);

  const Pass& pass() const { return pass_; }

  /// No way with this choice is faster.
  double least_seconds(const Choice& choice) const;
  /// The same for ways that fit these bytes, and closer. Infinite if none can.
  double least_seconds(const Choice& choice, Index bytes);
  std::optional<Pass> fastest(const Choice& choice, Index bytes, Rings how);
  /// The shortest steps in the narrowest strips.
  Index least_bytes(const Choice& choice);

 private:
  // A way is priced from a few of its strips, and without running its steps, so its bytes are only
  // a bound until it is `realised`.
  struct Way {
    Index least_bytes = 0;
    size_t pace = 0;
    Extent strips{};
    bool divided = false;
    bool priced = true;  // If not, it stands for every pace, and its seconds are a bound.
  };
  using WayList = std::multimap<double, Way>;  // By their seconds.
  struct Ways {
    std::vector<Pace> paces;
    WayList list;
  };
  // The sizes of the tasks along one axis, over some number of strips.
  struct Spans {
    std::vector<Index> widest;
    std::vector<double> total;
  };

  Ways& ways_for(const Choice& choice);
  /// The first way from this one on that is priced, and may fit.
  WayList::iterator next_way(const Choice& choice, Index bytes, WayList::iterator from);
  void price(const Choice& choice, double bound, const Extent& strips);
  double least_seconds(const Choice& choice, const Pass& pass) const;
  const Spans& spans_of(int axis, Index count, bool exact);
  void set_pace(const Pace& pace, Pass& pass);
  void cut(const Extent& strips, bool exact, Pass& pass);
  std::optional<Pass> realised(const Choice& choice, const Pace& pace, const Way& way, Rings how);

  const Graph& graph_;
  const PlanRequest& request_;
  Pass pass_;
  std::vector<Extent> cuts_;  // Strips along each axis, fewest first.
  std::map<const Choice*, Ways> ways_;
  std::map<std::tuple<int, Index, bool>, Spans> spans_;
  // For each task: the rows of its window, and those that the next one shares.
  std::map<Pace, std::vector<std::array<Index, 2>>> windows_;
  // The rows of each ring and of its window.
  std::map<std::pair<Pace, Rings>, std::vector<std::array<Index, 2>>> rings_;
};

}  // namespace tilewise
