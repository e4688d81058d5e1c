#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "serve/memory_pool.hpp"

namespace tilewise::serve {

/// An LRU pool of idle compiled models, which are evicted when their memory is needed. Thread-safe.
class ModelCache {
 public:
  struct Item {
    virtual ~Item() = default;
  };
  using Make = std::function<std::unique_ptr<Item>()>;

  /// Calls `use` with an idle item of this owner and key, or with a new one if none is idle. If
  /// there is no memory for that, it waits for the items that are in use. An error drops the item.
  void with(const void* owner, const std::string& key, const Make& make,
            const std::function<void(Item&)>& use);
  /// Returns false if no item is idle.
  bool drop_oldest();
  void drop_all_of(const void* owner);

 private:
  struct Entry {
    const void* owner;
    std::string key;
    std::unique_ptr<Item> item;
  };

  std::unique_ptr<Item> obtain(const void* owner, const std::string& key, const Make& make);

  std::mutex mutex_;
  std::condition_variable returned_;
  std::list<Entry> idle_;  // Least recently used first.
  Index in_use_ = 0;
  Index returns_ = 0;
};

}  // namespace tilewise::serve
