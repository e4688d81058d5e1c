#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/ops.hpp"
#include "core/view.hpp"
#include "graph/lineage.hpp"
#include "graph/side.hpp"

namespace tilewise {

/// A network for inputs of one size. Each node makes one tensor.
struct Graph {
  struct Node {
    std::string name;
    std::optional<Op> op;  ///< None for an input.
    std::vector<int> inputs;
    Extent extent{1, 1, 1};
    int channels = 1;
    bool global = false;                    ///< One pixel that stands for the whole image.
    std::array<double, 3> stride{1, 1, 1};  ///< Pixels of the input for each pixel of its own.
    bool per_plane = false;                 ///< In a stack, one pixel that stands for each plane.
    bool detached = false;                  ///< No gradient passes through it.
    /// Set for a tensor that is resized to another's size: that one's `lead`.
    std::optional<std::array<double, 3>> taken_lead;
    /// Set for a node of a backward pass: the `lead` of the tensor that it lies over.
    std::optional<std::array<double, 3>> backward_lead;
    Lineage lineage;

    bool is_backward() const { return backward_lead.has_value(); }
    /// How many samples of a batch have a value of their own.
    int samples(int batch) const { return as<FilterGradient>() != nullptr ? 1 : batch; }

    template <class Operation>
    const Operation* as() const {
      return op ? std::get_if<Operation>(&*op) : nullptr;
    }
  };

  int rank = 2;
  int input_count = 0;      ///< The inputs are the first nodes.
  std::vector<Node> nodes;  ///< Each after its inputs.
  std::vector<int> outputs;
  /// For each output, where the model's axes run in it.
  std::vector<std::vector<Side>> output_axes;
  std::vector<int> results;  ///< Global nodes that are read after the run.
  /// Parameters that were to be traced and could not be, each with the node that lost it.
  std::map<std::string, std::string> untraced;
  /// For a gradient: the graph that it is of, some of whose nodes it may not need.
  std::shared_ptr<const Graph> forward;

  int sweep_axis() const { return rank == 3 ? kZ : kY; }
  /// Whether a node is a reduction over pixels, whose value takes a pass.
  bool reduces(int node) const;

  /// Adds a node that maps each pixel of `input` to one of `channels` channels.
  int add_pointwise(std::string name, Op op, int input, int channels);

  /// How far inside the input each node's first pixel begins, in the input's pixels.
  std::vector<double> leads(int axis) const;
  std::array<double, 3> lead(int node) const;

  /// The region rule: what a node needs of its input number `input` to make the positions `out`
  /// along one axis.
  Reach reach(const Node& node, size_t input, int axis, Interval out) const;
  /// Whether, away from the edges, moving the positions by `by` moves that need by `input_by`.
  static bool moves_along(const Node& node, size_t input, int axis, Index by, Index input_by);
  /// Those pixels as the node's kernel takes them: a statistic is broadcast over the box `out`.
  View as_input(const Node& node, size_t input, View pixels, const Box& out) const;
};

/// Drops the nodes that no output or result needs, but for inputs, which it moves to the front.
/// Returns each node's new number, or -1.
std::vector<int> prune(Graph& graph);
/// How many needed nodes, outputs and results read each node.
std::vector<int> count_uses(const Graph& graph);

}  // namespace tilewise
