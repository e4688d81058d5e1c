#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "memory/budget.hpp"

namespace tilewise {

/// An LRU cache of the decoded tiles of all of a run's sources. Thread-safe.
class TileCache {
 public:
  struct Key {
    Index array = 0;  ///< The array's id.
    Point tile{};
    auto operator<=>(const Key&) const = default;
  };
  /// The sizes include the tiles' entries.
  struct Needs {
    Index min_bytes = 0;  ///< At least one tile for each thread.
    Index max_bytes = 0;
    Index total_bytes = 0;  ///< The size of all of the source's tiles.
  };
  using Visit = std::function<void(std::byte* tile)>;

  /// What the cache spends on a tile beyond its pixels.
  static constexpr Index kEntryBytes = 512;

  explicit TileCache(Budget& budget) : budget_(budget) {}

  /// Claims room for one reader of a source. Its readers share its tiles.
  void add_reader(Index source, const Needs& needs);
  /// Returns the bytes granted beyond all tiles of all its sources, which it will never touch.
  Index surplus_bytes() const;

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

  struct Source {
    Index total_bytes = 0;
    Index claimed_bytes = 0;
  };

  Index capacity() const;
  Entries::iterator pin(const Key& key, Index bytes, const Visit& decode);
  Buffer make_room(Index bytes);
  Buffer remove(Entries::iterator entry);

  Budget& budget_;
  std::vector<const Claim*> claims_;
  std::map<Index, Source> sources_;
  std::mutex mutex_;
  std::condition_variable decoded_;
  Entries entries_;  // Least recently used first.
  std::map<Key, Entries::iterator> index_;
  Index held_ = 0;
};

}  // namespace tilewise
