#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <utility>

#include "memory/budget.hpp"

namespace tilewise::serve {

/// A part of the server's budget, whose users come and go. Thread-safe.
class MemoryPool {
 public:
  /// Frees something that can be made again. False if there is nothing left to free.
  using Reclaim = std::function<bool()>;

  /// `purpose` and `flag` are for messages.
  MemoryPool(std::string purpose, std::string flag, Index limit, Reclaim reclaim = {})
      : purpose_(std::move(purpose)),
        flag_(std::move(flag)),
        limit_(limit),
        reclaim_(std::move(reclaim)) {}

  /// False unless `spare` is still free afterwards. A negative number gives memory back.
  bool take(Index bytes, Index spare = 0);
  [[noreturn]] void refuse(Index bytes) const;

  const std::string& purpose() const { return purpose_; }
  Index limit() const { return limit_; }
  Index used() const { return used_; }

 private:
  const std::string purpose_;
  const std::string flag_;
  const Index limit_;
  const Reclaim reclaim_;
  std::atomic<Index> used_ = 0;
};

/// Counts some bytes against a pool while it lives.
class Lease {
 public:
  Lease() = default;
  explicit Lease(MemoryPool& pool, Index bytes = 0) : pool_(&pool) { add(bytes); }
  Lease(Lease&& other) noexcept : pool_(other.pool_), bytes_(std::exchange(other.bytes_, 0)) {}
  Lease& operator=(Lease&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Lease() { shrink_to(0); }

  /// Throws a StatusError unless the pool has that much, and `spare` more.
  void add(Index bytes, Index spare = 0) {
    if (!pool_->take(bytes, spare)) pool_->refuse(bytes);
    bytes_ += bytes;
  }
  /// For what a client sends. It leaves a part of the pool for the answers to earlier requests.
  void admit(Index bytes) { add(bytes, pool_->limit() / kPartForAnswers); }
  /// Gives back all beyond this.
  void shrink_to(Index bytes) {
    if (bytes < bytes_) pool_->take(bytes - std::exchange(bytes_, bytes));
  }
  Index bytes() const { return bytes_; }

 private:
  static constexpr Index kPartForAnswers = 4;

  MemoryPool* pool_ = nullptr;
  Index bytes_ = 0;
};

}  // namespace tilewise::serve
