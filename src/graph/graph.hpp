#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/ops.hpp"
#include "core/view.hpp"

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

    template <class Operation>
    const Operation* as() const {
      return op ? std::get_if<Operation>(&*op) : nullptr;
    }
  };

  int rank = 2;
  int input_count = 0;      ///< The inputs are the first nodes.
  std::vector<Node> nodes;  ///< Each after its inputs.
  std::vector<int> outputs;

  int sweep_axis() const { return rank == 3 ? kZ : kY; }

  /// Adds a node that maps each pixel of `input` to one of `channels` channels.
  int add_pointwise(std::string name, Op op, int input, int channels);

  /// How far inside the input a node's first pixel begins, in the input's pixels.
  double lead(int node, int axis) const;

  /// The region rule: what a node needs of its input number `input` to make the positions `out`
  /// along one axis.
  Reach reach(const Node& node, size_t input, int axis, Interval out) const;
  /// Those pixels as the node's kernel takes them: a statistic is broadcast over the box `out`.
  View as_input(const Node& node, size_t input, View pixels, const Box& out) const;
};

}  // namespace tilewise
