#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/job.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Keeps blocks of one size until they are asked for: in memory as far as the budget allows, and
/// beyond that in a scratch file. Thread-safe.
class BlockSpill {
 public:
  using BlockId = Index;

  /// Claims memory for `blocks.begin` blocks, and for up to `blocks.end` if there is spare.
  BlockSpill(Job& job, Index block_bytes, Interval blocks);

  BlockId put(std::span<const std::byte> block);
  /// Copies the block out, and frees its slot.
  void take(BlockId id, std::span<std::byte> block);

 private:
  Index memory_slots() const { return claim_.granted / block_bytes_; }
  BlockId find_slot();

  Job& job_;
  Index block_bytes_;
  const Claim& claim_;
  std::mutex mutex_;
  std::vector<BlockId> free_;  // A min-heap, as the low slots are those in memory.
  BlockId slots_ = 0;
  Buffer memory_;
  std::optional<File> overflow_;
};

}  // namespace tilewise
