#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "memory/byte_counter.hpp"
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
/// Thread-safe, and safe across `fork`.
class BufferCache {
 public:
  void put(Pages pages, CacheKey key);
  /// The result is empty on a cache miss.
  Pages take(Index bytes, const CacheKey& key);
  /// Returns the oldest blocks to the system, until no more than `max_bytes` are left.
  void trim(Index max_bytes);

 private:
  std::deque<std::pair<Pages, CacheKey>> blocks_;
  Index bytes_ = 0;
};

class Budget;

/// A block of host memory, charged to a Budget while it lives.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer other) noexcept;
  ~Buffer();

  std::byte* data() const { return pages_.data(); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }
  Index size() const { return pages_.size(); }

 private:
  friend class Budget;
  Budget* budget_ = nullptr;
  Lease lease_;
  Pages pages_;
  std::unique_ptr<CacheKey> key_;
};

/// The share of a Budget that one stage of a run, such as a reader, a network or a sink, asks for.
struct Claim {
  Index min_bytes = 0;  ///< The stage cannot run with less.
  Index max_bytes = 0;  ///< The stage has no use for more.
  int weight = 1;       ///< Its share of spare memory. With 0, it gets what the others leave.
  Index granted = 0;    ///< Known once the budget is resolved.
};

/// The memory budget of one run. First every stage claims what it needs, then `resolve` divides the
/// limit between them, and only then is anything allocated.
class Budget final : public ByteCounter {
 public:
  explicit Budget(Index limit) : ByteCounter(limit) {}

  /// Asks for memory that the stage will `allocate`. The reference lives as long as the budget.
  const Claim& claim(Index min_bytes, Index max_bytes = 0, int weight = 1);
  /// Sets aside memory that others allocate: a codec's state, code pages, a model's weights.
  void reserve(Index bytes);

  /// The smallest limit that satisfies all claims so far.
  Index min_bytes() const;
  /// Grants each claim its minimum, and optionally divides the surplus by weight. `min_bytes()`
  /// must be within the limit.
  void resolve(bool share_surplus = true);

  /// Thread-safe. Going over the limit is an internal error: some stage claimed too little.
  Buffer allocate(Index bytes);

  /// With pooling, large blocks stay mapped when they are freed, and serve the next allocation of
  /// their size. They never raise the peak.
  void set_pooling(bool enabled) {
    is_pooling_ = enabled;
    free_blocks_.trim(0);
  }
  bool is_pooling() const { return is_pooling_; }

  /// Lets consecutive jobs reuse memory: the results of `allocate_cached` go to this cache when
  /// they are freed. Cached blocks count against the limit.
  void use_cache(BufferCache& cache) { cache_ = &cache; }
  bool has_cache() const { return cache_ != nullptr; }
  /// Returns the cached buffer that has this key, or else a new one that `fill` has initialised.
  Buffer allocate_cached(Index bytes, CacheKey key, const std::function<void(const Buffer&)>& fill);

  /// Counts memory that the caller allocates itself, for as long as the result lives.
  Lease charge(Index bytes);

  /// Returns the bytes that were granted or reserved. Call it once the budget is resolved.
  Index committed() const { return committed_; }
  Index reserved() const { return reserved_; }

 private:
  friend class Buffer;
  void refuse(Index bytes) const override;
  void trim_caches();
  Buffer adopt(Pages pages, Index bytes);
  void release(Buffer& buffer) noexcept;

  Index reserved_ = 0;
  Index committed_ = 0;
  std::deque<Claim> claims_;

  bool is_pooling_ = false;
  BufferCache free_blocks_;
  BufferCache* cache_ = nullptr;
};

}  // namespace tilewise
