#include "io/write/block_spill.hpp"

#include <cstring>

namespace tilewise {

BlockSpill::BlockSpill(Job& job, Index block_bytes, Interval blocks)
    : job_(job),
      block_bytes_(block_bytes),
      claim_(job.budget().claim(blocks.begin * block_bytes, blocks.end * block_bytes)) {}

BlockSpill::BlockId BlockSpill::find_slot() {
  const std::lock_guard lock(mutex_);
  if (!free_.empty()) {
    std::ranges::pop_heap(free_, std::greater{});
    const BlockId id = free_.back();
    free_.pop_back();
    return id;
  }
  if (slots_ == 0) memory_ = job_.budget().allocate(claim_.granted);
  if (slots_ >= memory_slots()) {
    if (!overflow_) overflow_ = File::scratch(job_.resources().scratch, block_bytes_);
    job_.count(&Report::scratch_bytes, block_bytes_);
  }
  return slots_++;
}

BlockSpill::BlockId BlockSpill::put(std::span<const std::byte> block) {
  const BlockId id = find_slot();
  if (id < memory_slots()) {
    std::memcpy(memory_.data() + id * block_bytes_, block.data(), block_bytes_);
  } else {
    overflow_->write((id - memory_slots()) * block_bytes_, block);
  }
  return id;
}

void BlockSpill::take(BlockId id, std::span<std::byte> block) {
  if (id < memory_slots()) {
    std::memcpy(block.data(), memory_.data() + id * block_bytes_, block_bytes_);
  } else {
    overflow_->read((id - memory_slots()) * block_bytes_, block);
  }
  const std::lock_guard lock(mutex_);
  free_.push_back(id);
  std::ranges::push_heap(free_, std::greater{});
}

}  // namespace tilewise
