#pragma once

#include <atomic>
#include <functional>
#include <utility>

#include "base/box.hpp"

namespace tilewise {

/// Counts the bytes in use against a limit. Thread-safe.
class ByteCounter {
 public:
  /// Evicts something that can be recomputed. Returns false if there is nothing left to free.
  using Reclaim = std::function<bool()>;

  explicit ByteCounter(Index limit, Reclaim reclaim = {})
      : limit_(limit), reclaim_(std::move(reclaim)) {}
  virtual ~ByteCounter() = default;

  /// Adds nothing and returns false unless `spare` bytes are still free afterwards.
  bool try_add(Index bytes, Index spare = 0);
  void add(Index bytes, Index spare = 0) {
    if (!try_add(bytes, spare)) refuse(bytes);
  }
  void remove(Index bytes) noexcept { used_ -= bytes; }

  Index limit() const { return limit_; }
  Index used() const { return used_; }
  Index peak() const { return peak_; }

 private:
  /// Throws the error of `add`, which is std::bad_alloc unless this is overridden.
  virtual void refuse(Index /*bytes*/) const { throw std::bad_alloc(); }

  const Index limit_;
  const Reclaim reclaim_;
  std::atomic<Index> used_ = 0;
  std::atomic<Index> peak_ = 0;
};

/// Holds some bytes of a ByteCounter for as long as it lives.
class Lease {
 public:
  Lease() = default;
  explicit Lease(ByteCounter& counter, Index bytes = 0) : counter_(&counter) { add(bytes); }
  Lease(Lease&& other) noexcept
      : counter_(other.counter_), bytes_(std::exchange(other.bytes_, 0)) {}
  Lease& operator=(Lease&& other) noexcept {
    std::swap(counter_, other.counter_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Lease() { shrink_to(0); }

  /// Throws as `ByteCounter::add` does.
  void add(Index bytes, Index spare = 0) {
    counter_->add(bytes, spare);
    bytes_ += bytes;
  }
  /// As `add`, for new work: it leaves a quarter of the limit, so that earlier work can finish.
  void admit(Index bytes) { add(bytes, counter_->limit() / 4); }
  void shrink_to(Index bytes) noexcept {
    if (bytes < bytes_) counter_->remove(std::exchange(bytes_, bytes) - bytes);
  }
  Index bytes() const { return bytes_; }

 private:
  ByteCounter* counter_ = nullptr;
  Index bytes_ = 0;
};

}  // namespace tilewise
