#include "pipeline/tile_cache.hpp"

namespace tilewise {

void TileCache::add_reader(Index source, const Needs& needs) {
  Source& known = sources_.try_emplace(source, needs.total_bytes).first->second;
  const Index more = std::clamp<Index>(known.total_bytes - known.claimed_bytes, 0, needs.max_bytes);
  known.claimed_bytes += more;
  claims_.push_back(&budget_.claim(needs.min_bytes, more));
}

Index TileCache::capacity() const {
  Index bytes = 0;
  for (const Claim* claim : claims_) bytes += claim->granted;
  return bytes;
}

Index TileCache::surplus_bytes() const {
  Index bytes = capacity();
  for (const auto& [id, source] : sources_) bytes -= source.total_bytes;
  return std::max<Index>(bytes, 0);
}

TileCache::Bucket& TileCache::bucket_of(const Key& key) {
  const auto [z, y, x] = key.tile;
  return buckets_[static_cast<size_t>(key.array * 29 + z * 23 + y * 11 + x) % buckets_.size()];
}

void TileCache::with_tile(const Key& key, Index bytes, const Visit& decode, const Visit& use) {
  struct Pin {
    Entry& entry;
    ~Pin() { --entry.users; }
  } const pinned{pin(key, bytes, decode)};
  use(pinned.entry.pixels.data());
}

bool TileCache::is_pending(const Key& key) {
  Bucket& bucket = bucket_of(key);
  const std::lock_guard lock(bucket.mutex);
  const auto found = bucket.entries.find(key);
  return found != bucket.entries.end() && !found->second.ready;
}

TileCache::Entry& TileCache::pin(const Key& key, Index bytes, const Visit& decode) {
  auto& [mutex, decoded, entries] = bucket_of(key);
  std::unique_lock lock(mutex);
  for (auto found = entries.find(key); found != entries.end(); found = entries.find(key)) {
    if (Entry& entry = found->second; entry.ready) {
      ++entry.users;
      entry.last_use = clock_ + 1;
      return entry;
    }
    decoded.wait(lock);
  }
  Entry& entry = entries[key];
  lock.unlock();

  std::optional<std::multimap<Index, Key>::iterator> age;
  try {
    std::unique_lock eviction(eviction_mutex_);
    age = by_age_.emplace(clock_ += 2, key);
    entry.pixels = make_room(bytes);
    held_ += bytes + kEntryBytes;
    eviction.unlock();
    decode(entry.pixels.data());
  } catch (...) {
    const std::lock_guard eviction(eviction_mutex_);
    lock.lock();
    if (age) by_age_.erase(*age);
    if (entry.pixels.size() > 0) held_ -= bytes + kEntryBytes;
    entries.erase(key);
    decoded.notify_all();
    throw;
  }
  lock.lock();
  entry.ready = true;
  decoded.notify_all();
  return entry;
}

// A tile that was used since it was filed moves back in the order, and is met again there.
Buffer TileCache::make_room(Index bytes) {
  const Index limit = capacity();
  for (auto age = by_age_.begin(); age != by_age_.end() && held_ + bytes + kEntryBytes > limit;) {
    Bucket& bucket = bucket_of(age->second);
    const std::lock_guard lock(bucket.mutex);
    Entry& entry = bucket.entries.at(age->second);
    if (entry.users > 0) {
      ++age;
    } else if (entry.last_use > age->first) {
      auto node = by_age_.extract(age);
      const Index filed = std::exchange(node.key(), entry.last_use);
      by_age_.insert(std::move(node));
      age = by_age_.lower_bound(filed);
    } else {
      Buffer freed = std::move(entry.pixels);
      held_ -= freed.size() + kEntryBytes;
      bucket.entries.erase(age->second);
      age = by_age_.erase(age);
      if (freed.size() == bytes) return freed;  // Its pages are already mapped.
    }
  }
  return budget_.allocate(bytes);
}

}  // namespace tilewise
