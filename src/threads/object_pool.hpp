#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/bytes.hpp"

namespace tilewise {

/// Returns a number that differs between the process's threads, counted from 0.
inline size_t thread_number() {
  static std::atomic<size_t> count = 0;
  thread_local const size_t own = count++;
  return own;
}

/// A pool of scratch objects, such as buffers and codecs. It makes one only when all are in use, so
/// there are never more than there are threads. A thread gets the one that it last released, if
/// that is idle, without a lock. So a buffer stays in that core's cache, and on its NUMA node.
template <class T>
class ObjectPool {
 public:
  struct Release {
    ObjectPool* pool;
    void operator()(T* object) const { pool->release(object); }
  };
  using Handle = std::unique_ptr<T, Release>;

  explicit ObjectPool(std::function<T()> make) : make_(std::move(make)) {}

  Handle acquire() {
    for (int idle = idle_count_; idle > 0;) {
      if (idle_count_.compare_exchange_weak(idle, idle - 1)) return Handle(take_idle(), {this});
    }
    std::unique_ptr<T> made(new T(make_()));
    const std::lock_guard lock(mutex_);
    displaced_.reserve(all_.size() + 1);  // Releasing an object must not fail.
    return Handle(all_.emplace_back(std::move(made)).get(), {this});
  }

 private:
  struct alignas(kCacheLine) Slot {
    std::atomic<T*> object = nullptr;
  };
  static constexpr size_t kSlots = 64;

  // The count has promised one.
  T* take_idle() {
    while (true) {
      for (size_t i = 0; i < kSlots; ++i) {
        std::atomic<T*>& slot = slots_[(thread_number() + i) % kSlots].object;
        if (T* object = slot != nullptr ? slot.exchange(nullptr) : nullptr) return object;
      }
      const std::lock_guard lock(mutex_);
      if (displaced_.empty()) continue;
      T* object = displaced_.back();
      displaced_.pop_back();
      return object;
    }
  }

  void release(T* object) {
    if (T* other = slots_[thread_number() % kSlots].object.exchange(object)) {
      const std::lock_guard lock(mutex_);
      displaced_.push_back(other);
    }
    ++idle_count_;
  }

  std::function<T()> make_;
  std::vector<Slot> slots_{kSlots};  // By thread.
  std::atomic<int> idle_count_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> displaced_;  // Idle objects whose slot another has taken.
};

}  // namespace tilewise
