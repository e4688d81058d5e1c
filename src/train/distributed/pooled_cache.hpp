#pragma once

#include "distributed/comm_thread.hpp"
#include "io/codecs/zstd_dictionary.hpp"
#include "train/data/data_set.hpp"
#include "train/distributed/grid.hpp"
#include "train/examples/examples.hpp"

namespace tilewise {

/// Keeps the examples' stored pixels in the memory of all ranks, so that only one epoch reads the
/// files. Each tile is cached by the rank whose spatial shard contains it. Once a rank is
/// full it takes no more, as an epoch would evict each tile before its next use.
class PooledCache {
 public:
  /// The approximate extra memory of each thread that reads through the cache.
  static constexpr Index kReadingBytes = 4 * kMiB;

  /// Wraps the examples' images so that they use the cache. Without a Service, they only read their
  /// files.
  PooledCache(std::span<Examples> splits, const RankGrid& grid, bool compresses);
  PooledCache(const PooledCache&) = delete;

  /// Returns the memory that the root needs briefly, to train a zstd dictionary.
  static Index min_bytes(bool compresses);

  /// While it lives, this rank holds tiles and gives them to the others.
  class Service {
   public:
    /// Collective. Nothing else may use the group. `run` reads examples to train the dictionary on.
    Service(PooledCache& cache, ProcessGroup& group, Index bytes, const JobRunner& run);
    ~Service() { is_closing_ = true; }

   private:
    std::atomic<bool> is_closing_ = false;
    CommThread comm_thread_;
  };

  // These count this rank alone.
  Index held_bytes() const { return held_bytes_; }
  Index bytes_from_files() const { return bytes_from_files_; }

 private:
  class CachedArray;
  struct Key {
    Index example = 0;
    Index array = 0;  // Which split, whether it is a mask, and which pyramid level.
    Point tile{};
    auto operator<=>(const Key&) const = default;
  };

  std::string train_dictionary(const JobRunner& run) const;
  /// Calls `read` if no rank has the tile. The pixels are contiguous.
  void fetch(const Key& key, int owner, std::span<std::byte> pixels,
             const std::function<void()>& read);
  std::string find(const Key& key);
  void keep(const Key& key, std::string_view tile);
  void answer(const ProcessGroup::Message& message);

  RankGrid grid_;
  bool compresses_;
  // This and `count_` describe the first split.
  std::function<LazyImage(Index)> stored_image_;
  Index count_;
  ProcessGroup* group_ = &ProcessGroup::self();
  std::optional<ZstdDictionary> dictionary_;
  Index limit_ = 0;

  std::mutex request_mutex_;
  std::mutex mutex_;
  std::map<Key, std::string> tiles_;
  std::atomic<Index> held_bytes_ = 0;
  std::atomic<Index> bytes_from_files_ = 0;
};

}  // namespace tilewise
