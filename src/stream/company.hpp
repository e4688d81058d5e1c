#pragma once

#include "backend/device.hpp"
#include "core/group.hpp"
#include "graph/graph.hpp"

namespace tilewise {

/// Whether a node is a statistic over all of a batch's samples.
bool spans_batch(const Graph::Node& node);
/// Nothing reads a parameter's gradient, so each rank is left with its own part of that.
bool stays_partial(const Graph& graph, int node);

/// The ranks that run one graph together.
struct Company {
  /// Those that complete a reduction together.
  Group& for_node(const Graph& graph, int node) const;
  /// Whether this rank's value of a global node counts towards a sum over all ranks. Of those that
  /// have the same, only the first's does.
  bool counts(const Graph& graph, int node) const;
  /// Completes a reduction that `for_node` shares. Returns the values of each of the rank's
  /// samples.
  std::vector<float> conclude(const Graph& graph, int node, int samples,
                              const Subtotals& own) const;

  Group* sample = &Group::alone();  ///< They have slabs of the same samples.
  Group* batch = &Group::alone();   ///< Those, and any that have other samples of the same batch.
};

}  // namespace tilewise
