#pragma once

#include <array>
#include <memory>

#include "plan/planner.hpp"

namespace tilewise {

/// Keeps the planners of a model's latest runs, and with them the schedules that they found, so
/// that a run like an earlier one need not search again. Thread-safe.
class PlannerCache {
 public:
  /// Returns the planner of a forward graph of this structure and an equal request, which no one
  /// else gets until it is put back, or else a new one. The request must leave `allows` unset.
  std::shared_ptr<Planner> take(const Graph& graph, PlanRequest request, Device& device);
  /// Keeps a planner from `take` for a later run. It must not have been interrupted.
  void put(std::shared_ptr<Planner> planner) noexcept;

 private:
  std::array<std::shared_ptr<Planner>, 4> planners_;  // Newest first. Some may be null.
};

}  // namespace tilewise
