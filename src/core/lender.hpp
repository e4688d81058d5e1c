#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tilewise {

/// Lends scratch objects (buffers, codecs) to threads. It makes one only when all are out, so
/// there are never more than there are threads.
template <class T>
class Lender {
 public:
  struct GiveBack {
    Lender* lender;
    void operator()(T* object) const {
      const std::lock_guard lock(lender->mutex_);
      lender->idle_.emplace_back(object);
    }
  };
  using Loan = std::unique_ptr<T, GiveBack>;

  explicit Lender(std::function<T()> make) : make_(std::move(make)) {}

  Loan borrow() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++made_);  // Giving back must not fail.
      lock.unlock();
      return Loan(new T(make_()), {this});
    }
    Loan loan(idle_.back().release(), {this});
    idle_.pop_back();
    return loan;
  }

 private:
  std::function<T()> make_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  size_t made_ = 0;
};

}  // namespace tilewise
