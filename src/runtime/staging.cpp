#include "runtime/staging.hpp"

namespace tilewise {

Staging::Staging(Budget& host, Device& device, Index bytes, int slots)
    : device_(&device), host_(host.allocate(bytes)), slots_(slots) {
  for (Slot& slot : slots_) {
    if (device.memory_space() == MemorySpace::device) slot.memory = device.allocate(bytes);
  }
}

View Staging::on_host(View like) const {
  like.data = host_.data();
  like.space = MemorySpace::host;
  return like;
}

View Staging::next_slot(View like) {
  if (device_->memory_space() == MemorySpace::host) return on_host(like);
  current_ = (current_ + 1) % slots_.size();
  slots_[current_].done();
  like.data = slots_[current_].memory.get();
  like.space = MemorySpace::device;
  return like;
}

const Device::Event& Staging::record_slot_event() {
  return slots_[current_].done = device_->record_event();
}

}  // namespace tilewise
