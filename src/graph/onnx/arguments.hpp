#pragma once

#include "graph/onnx/lowering.hpp"

// What the current node's attributes ask of any value, be it a tensor or a constant.

namespace tilewise {

/// For a Reshape, Squeeze, Unsqueeze or Flatten. A Reshape's first side is 1 if it is `batch`.
std::vector<Index> shape_after(const Lowering& on, std::vector<Index> shape, Index batch = 1);

/// For a Transpose.
std::vector<Index> permutation(const Lowering& on, Index dimensions);

struct Stretch {
  Index first;
  Index count;
  Index step;
};

/// A Python slice of one axis.
struct Cut {
  Index axis;
  Index begin;
  Index end;
  Index step = 1;

  Stretch of(Index size) const;
};

/// For a Slice.
std::vector<Cut> read_cuts(const Lowering& on, Index dimensions);

/// For a reduction: sorted, and all of them unless it lists some.
std::vector<Index> reduced_axes(const Lowering& on, Index dimensions);

inline constexpr Index kOnnxBool = 9;
/// Of the number that ONNX has for a type.
bool is_floating(Index type);

}  // namespace tilewise
