#include "io/parking.hpp"

#include <cstring>

namespace tilewise {

Parking::Parking(Job& job, Index block_bytes, Interval blocks)
    : job_(job),
      block_bytes_(block_bytes),
      claim_(job.budget().claim(blocks.begin * block_bytes, blocks.end * block_bytes)) {}

Parking::Ticket Parking::find_place() {
  const std::lock_guard lock(mutex_);
  if (!free_.empty()) {
    std::ranges::pop_heap(free_, std::greater{});
    const Ticket ticket = free_.back();
    free_.pop_back();
    return ticket;
  }
  if (places_ == 0) memory_ = job_.budget().allocate(claim_.granted);
  if (places_ >= memory_places()) {
    if (!overflow_) overflow_ = File::scratch(job_.resources().scratch, block_bytes_);
    job_.count(&Report::scratch_bytes, block_bytes_);
  }
  return places_++;
}

Parking::Ticket Parking::park(std::span<const std::byte> block) {
  const Ticket ticket = find_place();
  if (ticket < memory_places()) {
    std::memcpy(memory_.data() + ticket * block_bytes_, block.data(), block_bytes_);
  } else {
    overflow_->write((ticket - memory_places()) * block_bytes_, block);
  }
  return ticket;
}

void Parking::collect(Ticket ticket, std::span<std::byte> block) {
  if (ticket < memory_places()) {
    std::memcpy(block.data(), memory_.data() + ticket * block_bytes_, block_bytes_);
  } else {
    overflow_->read((ticket - memory_places()) * block_bytes_, block);
  }
  const std::lock_guard lock(mutex_);
  free_.push_back(ticket);
  std::ranges::push_heap(free_, std::greater{});
}

}  // namespace tilewise
