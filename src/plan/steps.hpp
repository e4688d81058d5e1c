#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

struct Step {
  int task = 0;
  Interval rows;
  Index keep_from = 0;  ///< The first row of the task's ring that will be read again.
};

/// Unrolls a pass into its steps, which are the same in every strip. A task steps only when a
/// reader lacks its rows. Planning and running both use this, so they cannot disagree.
class Steps {
 public:
  Steps(const Graph& graph, const Pass& pass);

  std::optional<Step> next();

 private:
  struct Reading {
    int task;
    size_t input;
  };
  struct Need {
    int task;
    Index end;
  };

  Interval all_rows(int task) const { return pass_.tasks[task].domain[axis_]; }
  std::optional<Need> next_final() const;
  std::optional<Need> missing_input(const Need& need) const;
  Index keep_from(int task) const;

  const Graph& graph_;
  const Pass& pass_;
  int axis_;
  std::vector<std::vector<Reading>> readers_;
  std::vector<int> finals_;
  std::vector<Index> done_;  // The end of the rows that each task has made.
  std::vector<Need> needs_;  // A stack: each waits for the one above it.
};

/// Runs the pass on integers, and sets the rows of its rings.
void size_rings(const Graph& graph, Pass& pass);

}  // namespace tilewise
