#include "serve/engines/model_cache.hpp"

#include "serve/status.hpp"

namespace tilewise::serve {

std::unique_ptr<ModelCache::Item> ModelCache::obtain(const void* owner, const std::string& key,
                                                     const Make& make) {
  std::unique_lock lock(mutex_);
  const Index last_try = returns_ + in_use_;  // It must end, however busy the others are.
  while (true) {
    const auto found = std::ranges::find_if(
        idle_, [&](const Entry& place) { return place.owner == owner && place.key == key; });
    std::unique_ptr<Item> item;
    const Index returns = returns_;
    if (found != idle_.end()) {
      item = std::move(found->item);
      idle_.erase(found);
    } else
      try {
        lock.unlock();
        item = make();
        lock.lock();
      } catch (const StatusError&) {
        lock.lock();
        if (returns >= last_try) throw;
        returned_.wait(lock, [&] { return returns_ > returns; });
        continue;
      }
    ++in_use_;
    return item;
  }
}

void ModelCache::with(const void* owner, const std::string& key, const Make& make,
                      const std::function<void(Item&)>& use) {
  std::list<Entry> own;  // Made now, so that the item's return needs no memory.
  std::unique_ptr<Item>& item = own.emplace_back(owner, key).item;
  item = obtain(owner, key, make);
  std::exception_ptr error;
  try {
    use(*item);
  } catch (...) {
    error = std::current_exception();
    item.reset();
  }
  const std::lock_guard lock(mutex_);
  if (item) idle_.splice(idle_.end(), own);
  --in_use_;
  ++returns_;
  returned_.notify_all();
  if (error) std::rethrow_exception(error);
}

// Items go under the lock, so that none outlasts its owner's `drop_all_of`.
bool ModelCache::drop_oldest() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return false;
  idle_.pop_front();
  return true;
}

void ModelCache::drop_all_of(const void* owner) {
  const std::lock_guard lock(mutex_);
  idle_.remove_if([&](const Entry& place) { return place.owner == owner; });
}

}  // namespace tilewise::serve
