#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/file.hpp"
#include "core/job.hpp"

namespace tilewise {

/// Keeps blocks of one size until they are asked for: in memory as far as the budget allows, and
/// beyond that in a scratch file. Thread-safe.
class Parking {
 public:
  using Ticket = Index;

  /// Claims memory for `blocks.begin` blocks, and for up to `blocks.end` if there is spare.
  Parking(Job& job, Index block_bytes, Interval blocks);

  Ticket park(std::span<const std::byte> block);
  /// Copies the block out, and frees its place.
  void collect(Ticket ticket, std::span<std::byte> block);

 private:
  Index memory_places() const { return claim_.granted / block_bytes_; }
  Ticket find_place();

  Job& job_;
  Index block_bytes_;
  const Claim& claim_;
  std::mutex mutex_;
  std::vector<Ticket> free_;  // A heap, lowest first: the low places are those in memory.
  Ticket places_ = 0;
  Buffer memory_;
  std::optional<File> overflow_;
};

}  // namespace tilewise
