#include "pipeline/scratch_bytes.hpp"

namespace tilewise {
namespace {

constexpr Index kLeastInMemory = 64 * kKiB;
constexpr Index kStoresInBudget = 3;

}  // namespace

ScratchBytes::ScratchBytes(Job& job, Index expected)
    : job_(job),
      claim_(job.budget().claim(kLeastInMemory,
                                std::min(expected, job.budget().limit() / kStoresInBudget), 0)) {}

Index ScratchBytes::append(std::span<const std::byte> bytes) {
  std::unique_lock lock(mutex_);
  if (memory_.size() == 0) memory_ = job_.budget().allocate(claim_.granted);
  const Index offset = std::exchange(size_, size_ + std::ssize(bytes));
  const auto spilled = static_cast<Index>(bytes.size() - in_memory(offset, bytes.size()));
  if (spilled > 0 && !file_) file_ = File::scratch(job_.resources().scratch, spilled);
  lock.unlock();
  if (spilled > 0) job_.count(&Report::scratch_bytes, spilled);
  write(offset, bytes);
  return offset;
}

size_t ScratchBytes::in_memory(Index offset, size_t size) const {
  return std::clamp<Index>(claim_.granted - offset, 0, static_cast<Index>(size));
}

void ScratchBytes::write(Index offset, std::span<const std::byte> bytes) {
  const size_t held = in_memory(offset, bytes.size());
  if (held > 0) std::ranges::copy(bytes.first(held), memory_.data() + offset);
  if (held < bytes.size())
    file_.value().write(std::max<Index>(offset - claim_.granted, 0), bytes.subspan(held));
}

void ScratchBytes::read(Index offset, std::span<std::byte> bytes) const {
  const size_t held = in_memory(offset, bytes.size());
  if (held > 0) std::copy_n(memory_.data() + offset, held, bytes.data());
  if (held < bytes.size())
    file_.value().read(std::max<Index>(offset - claim_.granted, 0), bytes.subspan(held));
}

}  // namespace tilewise
