#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "platform/pages.hpp"

namespace tilewise {

/// Identifies the contents of a block of memory: what it was computed from, and how.
struct CacheKey {
  std::weak_ptr<const void> source;
  std::string derivation;

  bool operator==(const CacheKey& other) const {
    return !source.owner_before(other.source) && !other.source.owner_before(source) &&
           derivation == other.derivation;
  }
};

/// Blocks that were freed, and stay mapped for the next request of the same size and key.
/// Thread-safe.
class BufferCache {
 public:
  void put(Pages pages, CacheKey key);
  /// The result is empty on a cache miss.
  Pages take(Index bytes, const CacheKey& key);
  /// Returns the oldest blocks to the system, until no more than `max_bytes` are left.
  void trim(Index max_bytes);

 private:
  std::mutex mutex_;
  std::deque<std::pair<Pages, CacheKey>> blocks_;
  Index bytes_ = 0;
};

}  // namespace tilewise
