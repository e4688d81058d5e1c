#pragma once

#include <optional>
#include <vector>

#include "backend/device.hpp"
#include "distributed/shard.hpp"
#include "graph/graph.hpp"
#include "plan/thread_split.hpp"
#include "plan/tiling.hpp"

// A schedule is a list of passes. A pass cuts the image into strips, and sweeps each: it goes along
// the first axis from top to bottom, so a "row" of a volume is a plane. This is Halide's sliding
// window. In a sweep each task computes each of its rows once, a few in each step, into a ring
// buffer that keeps them until their last consumer is done.
//
// A step, in plan/ and runtime/, is one such batch of rows. A global node has one value per channel
// for the whole image, as a global pool does. A pass's final tasks are those that no task reads.

namespace tilewise {

/// One call of a kernel, for some of a step's rows.
struct MicroBatch {
  Algorithm algorithm;
  Index rows = 0;
  double seconds = 0;
  Index workspace_bytes = 0;  ///< For all threads.
  Tiling tiling;
};

struct Group;

/// One node's part in a pass.
struct Task {
  enum class Kind {
    load,     ///< Reads an input of the graph.
    fetch,    ///< Reads a checkpointed tensor.
    compute,  ///< Runs a node.
    // The rest are the final tasks, which have no ring buffer.
    reduce,  ///< Feeds a reduction.
    keep,    ///< Stores a node for later passes.
    emit,    ///< Gives an output to the caller.
  };
  /// In `sources`: the input is a global value, which an earlier pass computed.
  static constexpr int kGlobal = -1;

  Kind kind = Kind::compute;
  int node = 0;
  int output = 0;            ///< For Kind::emit: its index in the graph's outputs.
  std::vector<int> sources;  ///< The task that makes each input.
  Box domain;                ///< The region of the node that the pass needs.
  bool in_place = false;  ///< The node is checkpointed in memory, which serves as its ring buffer.
  /// If set, the task runs these layers, of which its own node is the last. Its sources are then
  /// the group's inputs.
  std::shared_ptr<const Group> group;
  std::optional<DType> emitted_dtype;  ///< For Kind::emit. See `OutputRequest::dtype`.

  Index step_rows = 1;
  Index ring_rows = 0;
  Index window_rows = 0;          ///< The most rows that one step reads of its ring.
  Index shared_rows = 0;          ///< How many of those the next step reads again.
  Extent max_extent{};            ///< Its largest size in any strip.
  std::vector<MicroBatch> calls;  ///< The kernel calls that make up one step.

  // These are predicted, over all strips.
  double pixels = 0;
  double seconds = 0;
  double gemm_seconds = 0;

  bool is_final() const { return kind >= Kind::reduce; }
  /// Whether it moves pixels from or to a reader, a scratch file or the caller.
  bool is_transfer() const { return kind == Kind::load || (!runs_kernel() && !in_place); }
  /// Returns the node whose rows it iterates over.
  int rows_of(const Graph& graph) const {
    return kind == Kind::reduce ? graph.nodes[node].inputs[0] : node;
  }
  /// Returns the type of the pixels that it transfers.
  DType staged_dtype(const Graph& graph) const {
    return emitted_dtype.value_or(graph.nodes[node].dtype);
  }
  bool runs_kernel() const { return kind == Kind::compute || kind == Kind::reduce; }
  Index pixels_per_row(int sweep_axis) const {
    return volume(max_extent) / std::max<Index>(max_extent[sweep_axis], 1);
  }
};

/// Fused layers. One thread takes a tile of the last layer down through all of them, and the
/// tensors between them lie in the thread's private ring buffers, which stay in its core's cache.
/// Each tile computes all that it needs of those tensors, so tiles do not wait for each other.
struct Group {
  static constexpr size_t kMostLayers = 10;
  static constexpr Index kAlignment = 64;

  /// Along each axis, n pixels of the last layer need about `scale` * n + `border` of this task.
  struct Footprint {
    std::array<double, 3> scale{1, 1, 1};
    std::array<double, 3> border{};
  };

  std::span<const Task> layers() const { return std::span(tasks).subspan(inputs); }
  /// Returns what each task must provide for the positions `out` of the last, along one axis.
  std::vector<Interval> bounds(const Graph& graph, int axis, Interval out) const;
  double total(double Task::* field) const;

  /// The tasks that it reads from outside, and then its layers. `Task::sources` index this list. A
  /// layer's pixels and times are those for one pixel of the last.
  std::vector<Task> tasks;
  std::vector<Footprint> footprints;  ///< By task.
  int inputs = 0;
  Extent tile{1, 1, 1};  ///< The largest tile.
  Index rows = 1;        ///< How many rows of the last layer a tile computes at a time.
  Index private_bytes = 0;
};

struct Pass {
  std::vector<int> globals;  ///< Global nodes to compute first, in this order.
  std::vector<Task> tasks;   ///< In topological order.
  int leader = 0;  ///< The final task that is cut into strips. Others are cut in proportion.
  Extent alignment{1, 1, 1};  ///< Strips begin at multiples of this.
  Extent strips{1, 1, 1};     ///< The number of strips along each axis.
  Index host_bytes = 0;  ///< Its staging buffers and queues, and the caller's memory for a strip.
  Index bytes = 0;  ///< `host_bytes`, its shared and private rings, and a GPU's staging buffers.
  /// If the pass reads halos: the region that needs none, and so is computed during their exchange.
  /// It may be empty.
  std::optional<Box> interior;
  ThreadSplit thread_split;
  double seconds = 0;          ///< It includes decoding and encoding.
  double overlap_seconds = 0;  ///< The time that its thread split saves.

  /// Returns what one thread needs for the private rings of any group.
  Index private_bytes() const;
  /// Returns what each task computes in strip number `i` of `count` along an axis.
  std::vector<Interval> strip_bounds(const Graph& graph, int axis, Index i, Index count) const;
  /// Returns what each task computes in one of the `volume(strips)` strips.
  std::vector<Box> boxes(const Graph& graph, Index strip) const;
  /// Returns what each task must compute so that the final tasks can compute their boxes.
  std::vector<Box> with_sources(const Graph& graph, const std::vector<Box>& finals) const;
};

/// What two ranks send each other of a tensor. One of the boxes may be empty.
struct Halo {
  int peer = 0;
  Box sent;
  Box received;
};

/// A checkpointed tensor: one pass stores it, so that later passes need not recompute it.
struct CheckpointedTensor {
  int node = 0;
  int first_pass = 0;
  int last_pass = 0;
  Box box;  ///< The region of it that this rank needs.
  Index bytes = 0;
  /// Its offset in the checkpoints' memory, or unset if it is in a scratch file.
  std::optional<Index> offset;
  std::vector<Halo> halos;  ///< Exchanged after the first pass.

  Index halo_bytes() const;
};

struct Schedule {
  std::vector<Pass> passes;
  std::vector<int> last_globals;  ///< Global nodes to compute after the passes.
  std::vector<CheckpointedTensor> checkpoints;
  std::vector<std::vector<AlgorithmInfo>>
      algorithms;  ///< The algorithms to prepare, for each node.
  Precision precision = Precision::fp32;
  int workers = 1;  ///< The threads that run kernels. A GPU has one, which queues them.
  Index workspace_bytes = 0;
  Index checkpoint_bytes = 0;
  Index halo_bytes = 0;      ///< Host memory for the halos of one tensor at a time.
  Index sweep_bytes = 0;     ///< The largest `Pass::bytes`.
  Index bytes = 0;           ///< The most memory in use at once.
  Index host_bytes = 0;      ///< The most host memory that a pass needs.
  double setup_seconds = 0;  ///< The time to map memory and prepare weights.
  double seconds = 0;        ///< It includes `setup_seconds`.
};

/// What a task needs of its source number `input` for the positions `out` along an axis.
Interval required_region(const Graph& graph, const Task& task, size_t input, int axis,
                         Interval out);

/// What a task needs of its source number `input` for a box.
Box required_box(const Graph& graph, const Task& task, size_t input, const Box& out);
/// Returns the same for each of its sources.
std::vector<Box> required_boxes(const Graph& graph, const Task& task, const Box& out);
/// Whether shifting a task's rows from `row` by `by` shifts those of a source by `input_by`.
bool is_shift_invariant(const Graph& graph, const Task& task, size_t input, Index row, Index by,
                        Index input_by);

/// What a schedule must compute.
struct OutputRequest {
  int batch = 1;
  std::vector<Box> regions;  ///< The part of each output that is wanted.
  std::vector<int> known;    ///< Reductions and global inputs whose values are given.
  Shard shard;               ///< The rank reduces only its block of each tensor.
  /// A layer whose border another rank reads gets its own pass, and is checkpointed. Ranks then
  /// exchange those borders, and do not recompute them. The graph must have no outputs.
  bool exchanges_halos = false;
  DType dtype =
      DType::f32;  ///< The type that the outputs are converted to, before they leave the device.
};

/// Returns each node's stage: how many passes must end before it can be computed.
std::vector<int> stages_of(const Graph& graph, const OutputRequest& wanted);
/// The number of the last pass. Global nodes of a later stage are computed after it.
int last_pass(const Graph& graph, std::span<const int> stages);
/// Returns the global nodes of this stage that need no pass over pixels.
std::vector<int> globals_at(const Graph& graph, std::span<const int> stages, int stage);
/// Marks these nodes and all that they depend on, as far as those in `stops`, but no global ones.
std::vector<bool> upstream_of(const Graph& graph, const std::vector<int>& nodes,
                              const std::vector<bool>& stops);
Index global_bytes(const Graph::Node& node, int batch);
Index stored_bytes(const Graph::Node& node, const Box& box, int batch);
Index ring_bytes(const Graph& graph, const Task& task, int batch);
/// Returns the bytes of one step of a task that transfers, and 0 for any other.
Index staging_bytes(const Graph& graph, const Task& task, int batch);
/// A GPU has this many staging buffers of its own, so that the host can fill or empty one while it
/// works.
inline constexpr int kStagingSlots = 3;
/// On the host, only outputs are staged. With two buffers, threads work while the caller reads one.
inline int host_staging_slots(const Task& task, int workers) {
  return task.kind == Task::Kind::emit ? std::min(workers, 2) : 0;
}
/// Returns the largest `staging_bytes` of a pass's loads.
Index largest_load(const Graph& graph, const Pass& pass, int batch);
/// What a node reads of its input number `input` to make a box.
Box required_box(const Graph& graph, int node, size_t input, const Box& out);
/// Returns, for each node, all that the request depends on. Ranks recompute their borders.
std::vector<Box> required_boxes(const Graph& graph, const OutputRequest& wanted);
/// The part of an input that any schedule reads.
Box input_region(const Graph& graph, const OutputRequest& wanted, int input);

/// Makes a pass of the final tasks and all that they depend on, as far as the `stored` nodes. It
/// has one strip, and no steps yet.
Pass pass_for(const Graph& graph, const std::vector<Task>& finals, const std::vector<bool>& stored);

/// Cuts a graph into passes, with no strips or steps yet. A reduction ends a pass, and the next
/// recomputes what it needs and was not checkpointed.
std::vector<Pass> make_passes(const Graph& graph, const OutputRequest& wanted,
                              std::span<const CheckpointedTensor> checkpoints);

}  // namespace tilewise
