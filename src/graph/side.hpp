#pragma once

#include <vector>

#include "core/box.hpp"

namespace tilewise {

/// `count` positions, `step` apart, along one of a node's axes.
struct Factor {
  static constexpr int kChannels = 3;
  static constexpr int kBatch = 4;

  int along = kBatch;  ///< kZ, kY, kX or one of these two.
  Index count = 1;
  Index step = 1;

  bool operator==(const Factor&) const = default;
  bool is_spatial() const { return along <= kX; }
};

/// One of a tensor's axes: its factors, slowest first.
using Side = std::vector<Factor>;

}  // namespace tilewise
