#pragma once

#include <vector>

#include "base/box.hpp"

namespace tilewise {

/// A factor of a model's dimension: `count` positions, `step` apart, along one of a node's axes.
struct SubAxis {
  static constexpr int kChannels = 3;
  static constexpr int kBatch = 4;

  int along = kBatch;  ///< kZ, kY, kX, kChannels or kBatch.
  Index count = 1;
  Index step = 1;

  bool operator==(const SubAxis&) const = default;
  bool is_spatial() const { return along <= kX; }
};

/// One dimension of a model's tensor, as its sub-axes, slowest first. After NCHW is reshaped to N,
/// C, H * W, the last dimension has the sub-axes y and x.
using Dim = std::vector<SubAxis>;

}  // namespace tilewise
