#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "array/view.hpp"
#include "base/box.hpp"
#include "graph/ops/ops.hpp"
#include "graph/param_provenance.hpp"

namespace tilewise {

/// A factor of a model's dimension: `count` positions, `stride` apart, along one of a node's axes.
struct SubAxis {
  static constexpr int kChannels = 3;
  static constexpr int kBatch = 4;

  int along = kBatch;  ///< kZ, kY, kX, kChannels or kBatch.
  Index count = 1;
  Index stride = 1;

  bool operator==(const SubAxis&) const = default;
  bool is_spatial() const { return along <= kX; }
};

/// One dimension of a model's tensor, as its sub-axes, slowest first. After NCHW is reshaped to N,
/// C, H * W, the last dimension has the sub-axes y and x.
using Dim = std::vector<SubAxis>;

/// A network for inputs of one size. Each node makes one tensor.
struct Graph {
  struct Node {
    std::string name;
    std::optional<Op> op;  ///< An input has none.
    std::vector<int> inputs;
    Extent extent{1, 1, 1};
    int channels = 1;
    bool global = false;                    ///< It is 1 x 1, as a global pool is.
    std::array<double, 3> stride{1, 1, 1};  ///< Pixels of the input for each pixel of its own.
    /// As `global`, but with one pixel for each plane. See `batch_as_depth`.
    bool per_plane = false;
    bool detached = false;  ///< No gradient passes through it.
    /// For a tensor that is resized to another's size: the `offset` of the other.
    std::optional<std::array<double, 3>> inherited_offset;
    /// For a backward node: the `offset` of the tensor whose gradient it is.
    std::optional<std::array<double, 3>> backward_offset;
    ParamProvenance param_provenance;
    DType dtype = DType::f32;  ///< The type in which its values are stored.

    Index pixel_bytes() const { return channels * size_of(dtype); }
    /// Returns a dense view of a box of the tensor.
    View view(void* data, const Box& box, int batch = 1) const {
      return View::dense(data, dtype, channels, box, batch);
    }
    bool is_backward() const { return backward_offset.has_value(); }
    /// How many samples of a batch have a value of their own.
    int samples(int batch) const { return as<ConvBackwardWeights>() != nullptr ? 1 : batch; }

    template <class Operation>
    const Operation* as() const {
      return op ? std::get_if<Operation>(&*op) : nullptr;
    }
  };

  int rank = 2;             ///< The number of spatial axes.
  int input_count = 0;      ///< The inputs are the first nodes.
  std::vector<Node> nodes;  ///< In topological order.
  std::vector<int> outputs;
  /// For each output, the layout of the model's dimensions in it.
  std::vector<std::vector<Dim>> output_axes;
  std::vector<int> results;  ///< Global nodes that are read after the run.
  /// Trainable parameters whose ParamProvenance was lost, each with the node where that happened.
  std::map<std::string, std::string> untraced;
  /// For a backward graph: the forward graph, some of whose nodes it may not need.
  std::shared_ptr<const Graph> forward;

  /// The axis along which the image is streamed: y, or z for a volume.
  int sweep_axis() const { return rank == 3 ? kZ : kY; }
  /// Whether a node is a reduction over pixels, which needs a pass over the image.
  bool reduces(int node) const;

  /// Adds a node, whose shape follows from the operator's shape rule, and returns its index.
  int add(std::string name, Op op, std::vector<int> inputs);
  /// Returns the first of these nodes that is not global, or else the first.
  int first_spatial(std::span<const int> candidates) const;

  /// Returns how far inside the input each node's first pixel begins, in the input's pixels.
  std::vector<double> offsets(int axis) const;
  std::array<double, 3> offset(int node) const;

  /// The region rule: returns the positions of input number `input` that a node needs to compute
  /// `out`, along one axis.
  InputRanges required_region(const Node& node, size_t input, int axis, Interval out) const;
  /// Whether, away from the edges, shifting the output by `by` shifts the required region by
  /// `input_by`.
  static bool is_shift_invariant(const Node& node, size_t input, int axis, Index by,
                                 Index input_by);
  /// Returns an input's pixels as the node's kernel takes them: a whole-image statistic is
  /// broadcast over `out`.
  View as_input(const Node& node, size_t input, View pixels, const Box& out) const;
};

/// Drops the nodes that no output or result needs, except inputs, which it moves to the front.
/// Returns each node's new index, or -1.
std::vector<int> prune(Graph& graph);
/// How many needed nodes, outputs and results read each node.
std::vector<int> count_uses(const Graph& graph);

/// Bounds inference along one axis: extends each node's span to all that its consumers need,
/// ignoring whole-image statistics. `spans` are those of the graph's first nodes.
void infer_bounds(const Graph& graph, int axis, std::span<Interval> spans);

}  // namespace tilewise
