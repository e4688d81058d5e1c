#pragma once

#include <map>

#include "plan/pace.hpp"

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
  std::optional<Pass> fastest(const Choice& choice, Index bytes);
  /// The shortest steps in the narrowest strips.
  Index least_bytes(const Choice& choice);

 private:
  // A way is priced from a few of its strips, and without running its steps, so its bytes are only
  // a bound until it is `realised`.
  struct Way {
    double seconds = 0;
    Index least_bytes = 0;
    size_t pace = 0;
    Extent strips{};
    bool divided = false;
  };
  struct Ways {
    std::vector<Pace> paces;
    std::vector<Way> list;  // Fastest first.
  };
  // The sizes of the tasks along one axis, over some number of strips.
  struct Spans {
    std::vector<Index> widest;
    std::vector<double> total;
  };

  const Ways& ways_for(const Choice& choice);
  const Spans& spans_of(int axis, Index count, bool exact);
  void set_pace(const Pace& pace, Pass& pass) const;
  void cut(const Extent& strips, bool exact, Pass& pass);
  std::optional<Pass> realised(const Choice& choice, const Pace& pace, const Way& way);

  const Graph& graph_;
  const PlanRequest& request_;
  Pass pass_;
  std::vector<Extent> cuts_;  // Strips along each axis, fewest first.
  std::map<const Choice*, Ways> ways_;
  std::map<std::tuple<int, Index, bool>, Spans> spans_;
  std::map<Pace, std::vector<std::array<Index, 2>>> rings_;  // Rows of each ring and its window.
};

}  // namespace tilewise
