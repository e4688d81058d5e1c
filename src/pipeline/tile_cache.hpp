#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "base/bytes.hpp"
#include "memory/budget.hpp"

namespace tilewise {

/// An LRU cache of the decoded tiles of all of a run's sources. Thread-safe. A hit locks only the
/// bucket of its tile, so threads on different tiles do not meet.
class TileCache {
 public:
  struct Key {
    Index array = 0;  ///< The array's id.
    Point tile{};
    auto operator<=>(const Key&) const = default;
  };
  /// The cache memory that one reader asks for. The sizes include `kEntryBytes` for each tile.
  struct Needs {
    Index min_bytes = 0;  ///< At least one tile for each thread.
    Index max_bytes = 0;
    Index total_bytes = 0;     ///< The size of all of the source's tiles.
    bool is_shareable = true;  ///< Whether other jobs could use its tiles.
  };
  using Visit = std::function<void(std::byte* tile)>;

  /// The bookkeeping overhead of one cached tile.
  static constexpr Index kEntryBytes = 512;

  explicit TileCache(Budget& budget) : budget_(budget) {}

  /// Claims room for one reader of a source. Its readers share its tiles.
  void add_reader(Index source, const Needs& needs);
  /// Returns the bytes of its claims: their minimum, until the budget is resolved.
  Index capacity() const;
  /// Returns the granted bytes that exceed the total size of all sources, and so are never used.
  Index surplus_bytes() const;

  /// Calls `use` on the tile, after `decode` on a cache miss. Threads that want the same tile wait
  /// for one decode. If that throws, the cache stays usable.
  void with_tile(const Key& key, Index bytes, const Visit& decode, const Visit& use);

  /// Whether another thread is decoding the tile, so that `with_tile` would wait.
  bool is_pending(const Key& key);

 private:
  struct Entry {
    Buffer pixels;
    std::atomic<int> users = 1;
    Index last_use = 0;  // Just after the `clock_` of its last hit.
    bool ready = false;
  };
  struct alignas(kCacheLine) Bucket {
    std::mutex mutex;
    std::condition_variable decoded;
    std::map<Key, Entry> entries;
  };
  struct Source {
    Index total_bytes = 0;
    Index claimed_bytes = 0;
  };

  Bucket& bucket_of(const Key& key);
  Entry& pin(const Key& key, Index bytes, const Visit& decode);
  Buffer make_room(Index bytes);

  Budget& budget_;
  std::vector<const Claim*> claims_;
  std::map<Index, Source> sources_;
  std::array<Bucket, 64> buckets_;
  std::atomic<Index> clock_ = 0;  // It advances only on a miss, so that hits share no counter.

  // A miss takes this before any bucket's mutex.
  std::mutex eviction_mutex_;
  // Each tile, by the time of its miss or of a later use.
  std::multimap<Index, Key> by_age_;
  Index held_ = 0;
};

}  // namespace tilewise
