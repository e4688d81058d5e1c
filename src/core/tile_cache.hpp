#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "core/budget.hpp"

namespace tilewise {

/// The decoded tiles of all of a run's sources. The least recently used go first. Thread-safe.
class TileCache {
 public:
  struct Key {
    Index array = 0;  ///< Its id.
    Point tile{};
    auto operator<=>(const Key&) const = default;
  };
  using Visit = std::function<void(std::byte* tile)>;

  /// What the cache spends on a tile beyond its pixels.
  static constexpr Index kEntryBytes = 512;

  explicit TileCache(Budget& budget) : budget_(budget) {}

  /// Claims room for a source's tiles. `least` must cover one tile and its entry for each thread.
  void add_source(Index least, Index wanted);

  /// Calls `use` on the tile, after `decode` if it is not here. Threads that want the same tile
  /// wait for one decode. If that throws, the cache stays usable.
  void with_tile(const Key& key, Index bytes, const Visit& decode, const Visit& use);

  /// Whether another thread is decoding the tile, so that `with_tile` would wait.
  bool is_pending(const Key& key);

 private:
  struct Entry {
    Key key;
    Buffer pixels;
    int users = 0;
    bool ready = false;
  };
  using Entries = std::list<Entry>;

  Entries::iterator pin(const Key& key, Index bytes, const Visit& decode);
  Buffer make_room(Index bytes);
  Buffer remove(Entries::iterator entry);

  Budget& budget_;
  std::vector<const Claim*> claims_;
  std::mutex mutex_;
  std::condition_variable decoded_;
  Entries entries_;  // Least recently used first.
  std::map<Key, Entries::iterator> index_;
  Index held_ = 0;
};

}  // namespace tilewise
