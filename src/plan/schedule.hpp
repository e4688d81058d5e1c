#pragma once

#include <optional>
#include <vector>

#include "backend/device.hpp"
#include "core/forecast.hpp"
#include "core/shard.hpp"
#include "graph/graph.hpp"

// A schedule is a list of passes. A pass cuts the image into strips, and sweeps each along the
// first axis, so a "row" of a volume is a plane. In a sweep each task makes each of its rows once,
// a few at a step, into a ring that keeps them until their last reader is done.

namespace tilewise {

/// One call of a kernel, for some of a step's rows.
struct MicroBatch {
  Algorithm algorithm;
  Index rows = 0;
  double seconds = 0;
  Index workspace_bytes = 0;
};

/// One node's part in a pass.
struct Task {
  enum class Kind {
    load,     ///< Reads an input of the graph.
    fetch,    ///< Reads what an earlier pass kept.
    compute,  ///< Runs a node.
    // The final tasks, which have no ring.
    reduce,  ///< Feeds a reduction.
    keep,    ///< Stores a node for later passes.
    emit,    ///< Hands over an output.
  };
  /// In `sources`: the input is a global value, which an earlier pass left.
  static constexpr int kGlobal = -1;

  Kind kind = Kind::compute;
  int node = 0;
  int output = 0;            ///< For Kind::emit: its place in the graph's outputs.
  std::vector<int> sources;  ///< The task that makes each input.
  Box domain;                ///< All that the pass needs of it.
  bool in_place = false;     ///< The node is kept in memory, which serves as its ring.

  Index step_rows = 1;
  Index ring_rows = 0;
  Index window_rows = 0;          ///< The most rows that one step reads of its ring.
  Index shared_rows = 0;          ///< Of those, how many the next step reads again.
  Extent widest{};                ///< Its largest size in any strip.
  std::vector<MicroBatch> calls;  ///< For a kernel: they add up to a step.

  // Predicted, over all strips.
  double pixels = 0;
  double seconds = 0;
  double product_seconds = 0;

  bool is_final() const { return kind >= Kind::reduce; }
  /// Whether its pixels come from or go to a buffer in host memory.
  bool is_staged() const { return kind == Kind::load || (!runs_kernel() && !in_place); }
  /// The node whose rows it goes through.
  int rows_of(const Graph& graph) const {
    return kind == Kind::reduce ? graph.nodes[node].inputs[0] : node;
  }
  bool runs_kernel() const { return kind == Kind::compute || kind == Kind::reduce; }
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
  Index host_bytes = 0;    ///< Its staging buffers and queues, and the caller's memory for a strip.
  Index bytes = 0;         ///< With its rings, and a GPU's staging buffers.
  /// If its task reads halos: what it makes while they travel, which may be nothing.
  std::optional<Box> interior;
  Crew crew;
  double seconds = 0;          ///< With the decoding and encoding that go with it.
  double overlap_seconds = 0;  ///< What its crew saves.

  /// What each task makes in strip number `i` of `count` along an axis.
  std::vector<Interval> cone(const Graph& graph, int axis, Index i, Index count) const;
  /// What each task makes in one of the `volume(strips)` strips.
  std::vector<Box> boxes(const Graph& graph, Index strip) const;
  /// What each task makes so that the final ones can make their boxes.
  std::vector<Box> with_sources(const Graph& graph, const std::vector<Box>& finals) const;
};

/// What two ranks tell each other of a tensor. One of the boxes may be empty.
struct Halo {
  int peer = 0;
  Box sent;
  Box received;
};

/// A tensor that one pass stores, so that later ones need not compute it again.
struct Kept {
  int node = 0;
  int first_pass = 0;
  int last_pass = 0;
  Box box;  ///< All that the rank needs of it.
  Index bytes = 0;
  std::optional<Index> offset;  ///< Its place in the memory for these. None: in a scratch file.
  std::vector<Halo> halos;      ///< Exchanged after the first pass.

  Index halo_bytes() const;
};

struct Schedule {
  std::vector<Pass> passes;
  std::vector<int> last_globals;  ///< Global nodes to compute after the passes.
  std::vector<Kept> kept;
  std::vector<std::vector<Algorithm>> algorithms;  ///< Those to prepare, for each node.
  Precision precision = Precision::fp32;           ///< What they are prepared for.
  Index workspace_bytes = 0;
  Index kept_bytes = 0;
  Index halo_bytes = 0;      ///< On the host, for those of one tensor at a time.
  Index sweep_bytes = 0;     ///< The most that a pass needs for its rings and on the host.
  Index bytes = 0;           ///< The most memory in use at once.
  Index host_bytes = 0;      ///< The most that a pass needs on the host.
  double setup_seconds = 0;  ///< To map memory and prepare weights.
  double seconds = 0;        ///< With that.
};

/// What a task needs of its source number `input` for the positions `out` along an axis.
Interval needed(const Graph& graph, const Task& task, size_t input, int axis, Interval out);

/// What a schedule is for.
struct Goal {
  int batch = 1;
  std::vector<Box> regions;  ///< The part of each output that is wanted.
  std::vector<int> known;    ///< Reductions and global inputs whose values are given.
  Shard shard;               ///< The rank reduces only its slab of each tensor.
  /// A layer whose border a peer reads has a pass, and is kept. Ranks then exchange those borders,
  /// and do not compute them again. The graph must have no outputs.
  bool by_layers = false;
};

/// For each node, how many passes must end before it can be computed.
std::vector<int> stages_of(const Graph& graph, const Goal& goal);
/// The number of the last pass. Global nodes of a later stage are computed after it.
int last_pass(const Graph& graph, std::span<const int> stages);
/// The global nodes that take no pass, and can be computed at this stage.
std::vector<int> globals_at(const Graph& graph, std::span<const int> stages, int stage);
/// Marks these nodes and all that they draw on, as far as those in `stops`, but no global ones.
std::vector<bool> behind(const Graph& graph, const std::vector<int>& nodes,
                         const std::vector<bool>& stops);
Index global_bytes(const Graph::Node& node, int batch);
Index stored_bytes(const Graph::Node& node, const Box& box, int batch);
/// The bytes of a task's ring, and of the host buffer through which it loads or emits.
Index ring_bytes(const Graph& graph, const Task& task, int batch);
Index staging_bytes(const Graph& graph, const Task& task, int batch);
/// A GPU has this many more of those, so that the host can fill or empty one while it works.
inline constexpr int kStagingSlots = 3;
/// The most `staging_bytes` of its loads.
Index largest_load(const Graph& graph, const Pass& pass, int batch);
/// What a node reads of its input number `input` to make a box.
Box reach_of(const Graph& graph, int node, size_t input, const Box& out);
/// For each node, all that the goal draws on. Ranks compute their borders again.
std::vector<Box> footprints_of(const Graph& graph, const Goal& goal);
/// The part of an input that any schedule reads.
Box input_region(const Graph& graph, const Goal& goal, int input);

/// The final tasks, after those for all that they draw on as far as the `stored` nodes. It has one
/// strip, and no steps yet.
Pass pass_for(const Graph& graph, const std::vector<Task>& finals, const std::vector<bool>& stored);

/// The passes, as such. A reduction ends a pass, and the next computes
/// again what it needs and was not kept.
std::vector<Pass> make_passes(const Graph& graph, const Goal& goal, std::span<const Kept> kept);

}  // namespace tilewise
