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

void TileCache::with_tile(const Key& key, Index bytes, const Visit& decode, const Visit& use) {
  struct Pin {
    std::mutex& mutex;
    Entry& entry;
    ~Pin() {
      const std::lock_guard lock(mutex);
      --entry.users;
    }
  } const pinned{mutex_, *pin(key, bytes, decode)};
  use(pinned.entry.pixels.data());
}

bool TileCache::is_pending(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  return found != index_.end() && !found->second->ready;
}

TileCache::Entries::iterator TileCache::pin(const Key& key, Index bytes, const Visit& decode) {
  std::unique_lock lock(mutex_);
  for (auto found = index_.find(key); found != index_.end(); found = index_.find(key)) {
    const auto entry = found->second;
    if (entry->ready) {
      ++entry->users;
      entries_.splice(entries_.end(), entries_, entry);
      return entry;
    }
    decoded_.wait(lock);
  }

  const auto entry = entries_.insert(entries_.end(), {key, make_room(bytes), 1, false});
  index_.emplace(key, entry);
  held_ += bytes + kEntryBytes;
  lock.unlock();
  try {
    decode(entry->pixels.data());
  } catch (...) {
    lock.lock();
    remove(entry);
    decoded_.notify_all();
    throw;
  }
  lock.lock();
  entry->ready = true;
  decoded_.notify_all();
  return entry;
}

Buffer TileCache::make_room(Index bytes) {
  const Index limit = capacity();
  for (auto entry = entries_.begin();
       entry != entries_.end() && held_ + bytes + kEntryBytes > limit;) {
    const auto candidate = entry++;
    if (candidate->users > 0) continue;
    Buffer freed = remove(candidate);
    if (freed.size() == bytes) return freed;  // Its pages are already mapped.
  }
  return budget_.allocate(bytes);
}

Buffer TileCache::remove(Entries::iterator entry) {
  Buffer pixels = std::move(entry->pixels);
  held_ -= pixels.size() + kEntryBytes;
  index_.erase(entry->key);
  entries_.erase(entry);
  return pixels;
}

}  // namespace tilewise
