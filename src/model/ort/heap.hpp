#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "base/box.hpp"

namespace tilewise {

/// The memory that ONNX Runtime takes. It has a limit, and reuses what is released. Thread-safe.
class Heap {
 public:
  /// Is asked before the heap grows, and is told, with a negative number, when it shrinks.
  using Supply = std::function<bool(Index bytes)>;

  explicit Heap(Index limit, Supply supply = {}) : limit_(limit), supply_(std::move(supply)) {}
  Heap(const Heap&) = delete;
  ~Heap() { trim(); }

  /// Throws std::bad_alloc past the limit.
  void* allocate(Index bytes);
  /// Takes memory from any heap. It does not throw, as destructors call it.
  void release(void* memory);
  /// Frees what waits to be reused. Returns whether there was any.
  bool trim();

  Index peak() const;
  /// Returns how often `allocate` has thrown.
  Index overflows() const;

 private:
  std::byte* reuse(Index bytes);
  void give_back(std::byte* block, Index bytes);
  void drop_idle(Index keep);

  const Index limit_;
  const Supply supply_;
  mutable std::mutex mutex_;
  Index in_use_ = 0;
  Index idle_bytes_ = 0;
  Index peak_ = 0;
  Index overflows_ = 0;
  std::multimap<Index, std::byte*> idle_;  // By size.
};

}  // namespace tilewise
