#pragma once

#include "plan/schedule.hpp"
#include "plan/steps.hpp"
#include "threads/serial_queue.hpp"

namespace tilewise {

/// The buffers through which one task's rows pass to or from a device. It has several slots in the
/// device's memory, used in turn, so that the device need not go idle.
class Staging {
 public:
  Staging(Budget& host, Device& device, Index bytes, int slots);

  int slots() const { return static_cast<int>(slots_.size()); }
  /// Returns a slot as it is if that is in host memory, and else a view of its shape in a host
  /// buffer.
  View on_host(View like) const;
  /// Returns a dense view of this shape in the next slot, once the queue is done with it.
  View next_slot(View like);
  /// Records that the work on the current slot has been queued, and returns the event.
  const Device::Event& record_slot_event();

 private:
  struct Slot {
    std::shared_ptr<std::byte> memory;
    Device::Event done = [] {};
  };

  Device* device_;
  Buffer host_;
  std::vector<Slot> slots_;
  size_t current_ = 0;
};

/// Runs the input loads of one sweep down a strip on the pass's producer threads, ahead of the
/// steps that need them.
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
