#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

/// The buffers through which one task's rows pass between the host and a device. A device that has
/// its own memory gets several slots there, used in turn, so that its queue need not go idle.
class Staging {
 public:
  Staging(Budget& host, Device& device, Index bytes, int slots = kStagingSlots);

  /// Returns a dense view of this shape in the host's buffer.
  View on_host(View like) const;
  /// Returns such a view in the next slot, once the queue is done with it. On the host, the slot is
  /// its buffer.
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

}  // namespace tilewise
