#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tilewise {

/// A pool of scratch objects, such as buffers and codecs. It makes one only when all are in use, so
/// there are never more than there are threads.
template <class T>
class ObjectPool {
 public:
  struct Release {
    ObjectPool* pool;
    void operator()(T* object) const {
      const std::lock_guard lock(pool->mutex_);
      pool->idle_.emplace_back(object);
    }
  };
  using Handle = std::unique_ptr<T, Release>;

  explicit ObjectPool(std::function<T()> make) : make_(std::move(make)) {}

  Handle acquire() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++made_);  // Releasing an object must not fail.
      lock.unlock();
      return Handle(new T(make_()), {this});
    }
    Handle handle(idle_.back().release(), {this});
    idle_.pop_back();
    return handle;
  }

 private:
  std::function<T()> make_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  size_t made_ = 0;
};

}  // namespace tilewise
