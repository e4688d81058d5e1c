#pragma once

#include <optional>
#include <vector>

#include "backend/device.hpp"
#include "graph/graph.hpp"

// A schedule is a list of passes. A pass cuts the image into strips, and sweeps each along the
// first axis, so a "row" of a volume is a plane. In a sweep each task makes each of its rows once,
// a few at a step, into a ring that keeps them until their last reader is done.

namespace tilewise {

/// One node's part in a pass.
struct Task {
  enum class Kind {
    load,     ///< Fetches an input of the graph.
    compute,  ///< Runs a node.
    reduce,   ///< Feeds a global pool. Its rows are those of its input, and it has no ring.
    emit,     ///< Hands over an output. It has no ring.
  };
  /// In `sources`: the input is a global value, which an earlier pass left.
  static constexpr int kGlobal = -1;

  Kind kind = Kind::compute;
  int node = 0;
  int output = 0;            ///< For Kind::emit: its place in the graph's outputs.
  std::vector<int> sources;  ///< The task that makes each input.
  Box domain;                ///< All that the pass needs of it.

  Index step_rows = 1;
  Index ring_rows = 0;
  Index window_rows = 0;  ///< The most rows that one step reads of its ring.
  Extent widest{};        ///< Its largest size in any strip.

  bool is_final() const { return kind == Kind::reduce || kind == Kind::emit; }
  Index pixels_per_row(int sweep_axis) const {
    return volume(widest) / std::max<Index>(widest[sweep_axis], 1);
  }
};

struct Pass {
  std::vector<int> globals;  ///< Global nodes to compute first, in this order.
  std::vector<Task> tasks;   ///< Each after its sources.
  int leader = 0;  ///< The final task whose domain the cuts divide. Others follow in proportion.
  Extent grain{1, 1, 1};   ///< Cuts fall on multiples of this.
  Extent strips{1, 1, 1};  ///< How many there are along each axis.

  /// What each task makes in strip number `i` of `count` along an axis.
  std::vector<Interval> cone(const Graph& graph, int axis, Index i, Index count) const;
  /// What each task makes in one of the `volume(strips)` strips, or for just a part of its result.
  std::vector<Box> boxes(const Graph& graph, Index strip,
                         const std::optional<Box>& part = {}) const;
};

struct Schedule {
  std::vector<Pass> passes;
  std::vector<Algorithm> algorithms;  ///< For each node.
  Index workspace_bytes = 0;
  Index bytes = 0;        ///< The most memory in use at once.
  double seconds = 0;     ///< A rough figure, which ranks schedules.
  double repetition = 1;  ///< Its arithmetic over that of the same passes in one strip.
};

/// What a task needs of its source number `input` for the positions `out` along an axis.
Interval needed(const Graph& graph, const Task& task, size_t input, int axis, Interval out);

/// The passes that make these regions of the graph's outputs, with one strip and no steps yet. A
/// global pool ends a pass, and the next computes again what it needs.
std::vector<Pass> make_passes(const Graph& graph, std::span<const Box> regions);

}  // namespace tilewise
