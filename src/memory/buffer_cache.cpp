#include "memory/buffer_cache.hpp"

namespace tilewise {

void BufferCache::put(Pages pages, CacheKey key) {
  const std::lock_guard lock(mutex_);
  bytes_ += blocks_.emplace_back(std::move(pages), std::move(key)).first.size();
}

Pages BufferCache::take(Index bytes, const CacheKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(blocks_, [&](const auto& block) {
    return block.first.size() == bytes && block.second == key;
  });
  if (found == blocks_.end()) return {};
  Pages pages = std::move(found->first);
  blocks_.erase(found);
  bytes_ -= bytes;
  return pages;
}

void BufferCache::trim(Index max_bytes) {
  const std::lock_guard lock(mutex_);
  for (; bytes_ > max_bytes && !blocks_.empty(); blocks_.pop_front())
    bytes_ -= blocks_.front().first.size();
}

}  // namespace tilewise
