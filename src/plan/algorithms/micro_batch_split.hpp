#pragma once

#include "plan/cost_model.hpp"

// Dividing a step (the rows that a layer computes at a time) into micro-batches lets algorithms
// whose workspace grows with a call fit a limit. The method is that of Oyama, Ben-Nun, Hoefler and
// Matsuoka (2018).

namespace tilewise {

/// Calls whose rows add up to a step. Their times add, and their workspace is shared.
struct MicroBatchSplit {
  std::vector<MicroBatch> calls;
  double seconds = 0;
  Index workspace_bytes = 0;

  /// Lists each algorithm once.
  std::vector<Algorithm> algorithms() const;
};

/// Lists the row counts, up to `max_rows`, that a policy allows a call with tiles of `tile` rows.
std::vector<Index> sizes_under(Policy policy, Index max_rows, Index tile);
/// Appends the calls that an algorithm may divide a box into.
void append_calls(const CostModel& cost, Policy policy, Extent box, int axis,
                  std::vector<MicroBatch>& calls);

/// Returns the fastest combination of these calls, with repeats, that computes `rows` within the
/// workspace limit, if there is one.
std::optional<MicroBatchSplit> fastest_split(std::span<const MicroBatch> calls, Index rows,
                                             Index workspace_limit);

/// For every set of the calls' algorithms, the result has a split that is as fast as any from that
/// set, and uses no others. So it holds the best for any limit on prepared weights.
std::vector<MicroBatchSplit> splits_by_algorithms(std::span<const MicroBatch> calls, Index rows,
                                                  Index workspace_limit);

}  // namespace tilewise
