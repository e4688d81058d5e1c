#pragma once

#include "backend/device.hpp"
#include "distributed/process_group.hpp"
#include "graph/graph.hpp"

namespace tilewise {

/// Whether a node is a statistic over all of a batch's samples.
bool spans_batch(const Graph::Node& node);
/// Whether a node is a parameter's gradient. No node reads one, so it is not all-reduced here.
bool stays_partial(const Graph& graph, int node);

/// The ranks that run one graph together.
struct ProcessGroups {
  /// Returns the ranks that complete a reduction together.
  ProcessGroup& for_node(const Graph& graph, int node) const;
  /// Whether this rank's value of a global node counts towards a sum over all ranks. Of ranks that
  /// hold the same value, only the first counts.
  bool contributes(const Graph& graph, int node) const;
  /// Completes a reduction over the ranks of `for_node`. Returns the values of each of the rank's
  /// samples.
  std::vector<float> all_reduce(const Graph& graph, int node, int samples,
                                const PartialSums& own) const;

  /// The ranks that each have a `Shard` of the same samples.
  ProcessGroup* sample = &ProcessGroup::self();
  ProcessGroup* batch = &ProcessGroup::self();  ///< All ranks that have samples of the same batch.
};

}  // namespace tilewise
