#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

/// The buffers through which one task's rows pass between the host and a device. A device that has
/// its own memory gets slots there, which take turns, so that its queue need not run dry.
class Staging {
 public:
  Staging(Budget& host, Device& device, Index bytes, int slots = kStagingSlots);

  /// Dense pixels like these, in the host's buffer.
  View on_host(View like) const;
  /// The same in the next slot, once the queue is done with it. On the host, that is its buffer.
  View next_slot(View like);
  /// Says that the work on that slot has been queued, and returns the wait for it.
  const Device::Mark& mark_slot();

 private:
  struct Slot {
    std::shared_ptr<std::byte> memory;
    Device::Mark done = [] {};
  };

  Device* device_;
  Buffer host_;
  std::vector<Slot> slots_;
  size_t current_ = 0;
};

}  // namespace tilewise
