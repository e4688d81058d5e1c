#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

struct TaskStep {
  int task = 0;
  Interval rows;
  Index keep_from = 0;  ///< The first row of the task's ring that will be read again.
};

/// Unrolls a pass into steps, in each of which one layer computes some rows. All strips have the
/// same steps. A task takes a step only when a consumer lacks its rows. Planning and running both
/// use this, so they cannot disagree.
class StepIterator {
 public:
  StepIterator(const Graph& graph, const Pass& pass);

  std::optional<TaskStep> next();
  /// Call it after each step. Once the sequence of steps is seen to be periodic, this skips all but
  /// the last few periods.
  void skip_repeats();

 private:
  struct Consumer {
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
  /// Whether the steps since `mark_` will come again.
  bool is_period() const;

  const Graph& graph_;
  const Pass& pass_;
  int axis_;
  std::vector<std::vector<Consumer>> consumers_;
  std::vector<int> finals_;
  std::vector<Index> done_;  // The end of the rows that each task has made.
  std::vector<Need> needs_;  // A stack: each waits for the one above it.
  std::vector<Index> mark_;  // An earlier `done_`, saved whenever `final_steps_` doubles.
  size_t final_steps_ = 0;
};

/// An estimate simulates only each task's first steps. Its ring buffers are never longer than the
/// exact ones, and seldom shorter.
enum class RingSizing { estimated, exact };

/// Simulates the pass on row numbers, and sets the rows of its ring buffers. A ring must hold the
/// most rows that are ever live: from the first that some consumer will read again, to the last
/// written.
///
/// Take an input A, two 3 x 3 convolutions B = conv(A) and C = conv(B), and D = A + C, at one row a
/// step. Row 10 of D needs row 10 of C, so rows 9 to 11 of B, so A up to row 12. B has 3 live rows.
/// A has rows 10 to 12 live, which serve both B's window and the skip connection. One more
/// convolution in the branch would delay D by another row, and A would need 4.
void size_rings(const Graph& graph, RingSizing how, Pass& pass);

}  // namespace tilewise
