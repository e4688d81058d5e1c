#pragma once

#include "plan/steps.hpp"
#include "runtime/staging.hpp"
#include "threads/serial_queue.hpp"

namespace tilewise {

/// Runs the loads of one sweep on the pass's producer threads, ahead of the steps that need them.
class ReadAhead {
 public:
  /// Reads a box of a task into the staging's next slot, and returns that.
  using Read = std::function<View(int task, const Box& box, Staging& staging)>;

  /// `boxes` are what each task makes in the sweep, and the stagings hold one load each. All must
  /// outlive it.
  ReadAhead(const Graph& graph, const Pass& pass, const std::vector<Box>& boxes,
            std::span<Staging> stagings, Read read);

  /// Queues the copy of the next load to `out`.
  void take(Device& device, const View& out);

 private:
  std::optional<std::pair<int, Box>> next_load();

  const Graph& graph_;
  const Pass& pass_;
  const std::vector<Box>& boxes_;
  Read read_;
  StepIterator steps_;
  std::span<Staging> stagings_;
  std::vector<View> loaded_;  // By staging.
  size_t begun_ = 0;
  size_t taken_ = 0;
  SerialQueue serial_queue_;
};

}  // namespace tilewise
