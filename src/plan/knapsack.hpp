#pragma once

#include <vector>

#include "core/box.hpp"

namespace tilewise {

/// Picks one offer from each group, for the least time within any number of bytes. It merges the
/// groups' Pareto fronts, which solves all budgets at once.
class Knapsack {
 public:
  struct Offer {
    double seconds = 0;
    Index bytes = 0;
  };

  /// The result is exact unless a front passes this many points, where the closest ones are
  /// dropped.
  static constexpr Index kMostPoints = 1024;

  explicit Knapsack(const std::vector<std::vector<Offer>>& groups);

  /// Totals, each larger and faster than the one before.
  std::vector<Offer> front() const;
  /// The offer of each group that makes up one of those.
  std::vector<int> picks(size_t point) const;

 private:
  struct Point {
    Offer total;
    int before = 0;  // In the front of the groups before.
    int pick = 0;
  };

  std::vector<std::vector<Point>> fronts_;  // After none of the groups, and after each.
};

}  // namespace tilewise
